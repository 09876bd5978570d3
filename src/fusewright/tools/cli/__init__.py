"""The `fusewright` command."""

from __future__ import annotations

import os
import sys

from fusewright.errors import Error


def main() -> None:
    from fusewright.tools.cli.commands import app

    try:
        app()
    except Error as error:
        print(error if error.place else f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # the reader has seen enough; Python's last flush must not complain either
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
