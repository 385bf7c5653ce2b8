"""The `muster` command: this process becomes the program."""

import os
import signal
import sys

from muster import _program


def main() -> None:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(_program.path(), ["muster", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"muster: cannot run {_program.path()}: {error.strerror}")


if __name__ == "__main__":
    main()
