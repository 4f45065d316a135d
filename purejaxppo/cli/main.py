"""The entry point: from a command's outcome to a message and an exit status."""

import io
import re
import signal
import sys
import warnings
from collections.abc import Sequence

from purejaxppo.cli.parser import parse
from purejaxppo.envs.host import SimulatorError

_WRONG_PATH = (FileNotFoundError, FileExistsError, IsADirectoryError, NotADirectoryError)
_NO_MEMORY = re.compile("RESOURCE_EXHAUSTED|Out of memory")  # as XLA says it


def main(argv: Sequence[str] | None = None) -> int:
    """0 on success, 2 for the user's mistake, and 1 for a run that failed or diverged."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as Python's own stderr does
    args = parse(sys.argv[1:] if argv is None else argv)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return args.command(args) or 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (SimulatorError, ValueError, OSError) as error:
        if args.traceback:
            raise
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, (ValueError, PermissionError, *_WRONG_PATH)) else 1
    except (MemoryError, RuntimeError) as error:
        if args.traceback or not (isinstance(error, MemoryError) or _NO_MEMORY.search(str(error))):
            raise
        print("error: There is not enough memory. Ask for less at a time.", file=sys.stderr)
        return 1
