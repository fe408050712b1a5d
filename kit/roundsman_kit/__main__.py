"""The start of the `roundsman` command."""

import gc
import sys
from contextlib import suppress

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

    command = arguments[0] if arguments else None
    if {"-h", "--help"} & set(arguments):
        with suppress(MissingExtra):  # otherwise advise the command's own extra, which has `cli`
            return require("cli", "Help")
    try:
        if command in SERVERS:
            require(command, f"`roundsman {command}`")
        elif command in WHOLE_FLEETS:
            for extra in SERVERS:
                require(extra, f"`roundsman {command}`", install="embedded")
        elif command == "replay":
            require("worker", "`roundsman replay`")
        else:
            require("cli", "The `roundsman` command", install=_whole_extra(arguments))
    except MissingExtra as error:
        sys.exit(f"Error: {error}")


def _whole_extra(arguments: list[str]) -> str:
    """What to advise if `cli` is missing, so that the command needs no second install."""
    match [word for word in arguments if not word.startswith("-")]:
        case ["doctor", _]:
            return "worker"
        case ["vault", "set" | "change-key", *_]:
            return "cli,vault"
    return "cli"


if __name__ == "__main__":
    main()
