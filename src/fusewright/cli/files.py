"""Writes a command's output file."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from fusewright.errors import Error


def write_file(file: Path, contents: bytes) -> None:
    """All of it or nothing, so that a failure leaves an earlier file as it was. `-` is standard output."""
    if str(file) == "-":
        sys.stdout.buffer.write(contents)
        return
    try:
        if file.exists() and not file.is_file():
            file.write_bytes(contents)
            return
        target = file.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            partial.write_bytes(contents)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {file}: {(error.strerror or str(error)).lower()}") from None
