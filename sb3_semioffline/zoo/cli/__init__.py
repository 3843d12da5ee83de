"""The command line. Nothing heavy is imported before the arguments have been parsed."""

import io
import os
import sys
from collections.abc import Sequence

from sb3_semioffline.errors import UserError, one_line
from sb3_semioffline.zoo.cli.arguments import parse_arguments

STOPPED_BY_SIGNAL = 130  # as shells report Ctrl-C


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console may lack the letters of a ticker or a path
            stream.reconfigure(errors="backslashreplace")
    args = parse_arguments(argv)
    try:
        from threadpoolctl import threadpool_limits

        from sb3_semioffline.zoo.cli.commands import run_command

        # Arrays this small gain nothing from threads, which make a busy machine several times slower.
        # Training sets torch's own from its config.
        if args.command != "train":
            os.environ.setdefault("OMP_NUM_THREADS", "1")  # for the libraries that are yet to load
        with threadpool_limits(1, "blas"):
            return run_command(args)
    except (UserError, OSError) as error:
        print("error:", one_line(error), file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return STOPPED_BY_SIGNAL
