from roundsman_kit.cli import main

main()
