"""The `fusewright` command."""

from __future__ import annotations

import os
import sys

from fusewright.errors import Error


def main() -> None:
    try:
        if sys.argv[1:2] == ["spirv"]:  # these have a parser of their own, and start sooner without the others
            from fusewright.tools.cli import spirv

            spirv.main(sys.argv[2:])
        else:
            from fusewright.tools.cli.commands import app

            app()
        sys.stdout.flush()
    except Error as error:
        print(error if error.place else f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # the reader has seen enough; Python's last flush must not complain either
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
