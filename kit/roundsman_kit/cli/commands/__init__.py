"""The commands, a file for each subject. `roundsman_kit.cli` lists them all."""
