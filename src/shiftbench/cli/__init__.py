"""The command line."""

import io
import sys
from collections.abc import Sequence

from shiftbench.cli.commands import COMMANDS
from shiftbench.cli.parsing import parse
from shiftbench.errors import Interrupted, ShiftbenchError
from shiftbench.importing import exit_after


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. The process's own command also ends it."""
    if arguments is None:
        exit_after(lambda: main(sys.argv[1:]))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names need not suit the terminal.
    try:
        options = parse(arguments or ["--help"])
        COMMANDS[options.pop("command")](**options)
    except (ShiftbenchError, Interrupted) as error:
        print(f"shiftbench: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        if error.filename is None:
            raise
        print(f"shiftbench: {error.filename}: {error.strerror}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
