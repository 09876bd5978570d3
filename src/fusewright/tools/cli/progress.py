"""Shows that something slow is still going on."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """After a second, and only on a terminal, a spinner and the time so far. It leaves nothing behind."""
    if not sys.stderr.isatty():
        yield
        return
    finished, start = threading.Event(), time.monotonic()

    def show() -> None:
        if finished.wait(_PATIENCE_SECONDS):
            return
        from rich.console import Console

        with Console(stderr=True).status(activity) as status:
            while not finished.wait(0.1):
                status.update(f"{activity} ({time.monotonic() - start:.0f} s)")

    spinner = threading.Thread(target=show, daemon=True)
    spinner.start()
    try:
        yield
    finally:
        finished.set()
        spinner.join()
