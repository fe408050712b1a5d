"""The start of the `roundsman` command."""

import gc

GC_ALLOCATIONS = 50_000
"""Between collections. With Python's 700, a third of the time to list many runs goes on those."""


def main() -> None:
    # What is imported lives as long as the process, so looking for garbage in it only costs time.
    gc.disable()
    from roundsman_kit import cli

    gc.freeze()
    gc.set_threshold(GC_ALLOCATIONS)
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
