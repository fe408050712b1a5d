"""The start of the `roundsman` command."""

import gc
import sys

GC_ALLOCATIONS = 50_000
"""Between collections. With Python's 700, a third of the time to list many runs goes on those."""

SERVERS = ("worker", "dispatcher")
"""Each of these commands has an extra of its name."""
WHOLE_FLEETS = ("demo", "run", "up")


def main() -> None:
    # What is imported lives as long as the process, so looking for garbage in it only costs time.
    gc.disable()
    _check_extras(sys.argv[1:])
    from roundsman_kit import cli

    gc.freeze()
    gc.set_threshold(GC_ALLOCATIONS)
    gc.enable()
    cli.main()


def _check_extras(arguments: list[str]) -> None:
    """Exit unless the command's packages are there. It comes first, since typer may be missing."""
    from roundsman.runtime.extras import MissingExtra, require

    wants_help = not arguments or bool({"-h", "--help"} & set(arguments))
    command = None if wants_help else arguments[0]
    try:
        if command in SERVERS:
            require(command, f"`roundsman {command}`")
        elif command in WHOLE_FLEETS:
            for extra in SERVERS:
                require(extra, f"`roundsman {command}`", install="embedded")
        elif command == "replay":
            require("worker", "`roundsman replay`")
        else:
            require("cli", "The `roundsman` command")
    except MissingExtra as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
