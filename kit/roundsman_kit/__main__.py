"""The start of the `roundsman` command."""

import gc


def main() -> None:
    # What is imported lives as long as the process, so looking for garbage in it only costs time.
    gc.disable()
    from roundsman_kit import cli

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
