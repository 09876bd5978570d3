"""Keeps Python's garbage collector out of the compiler's way."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 200_000


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """A compilation makes many objects that live until its end, and each collection would walk them all in vain."""
    usual, *older = gc.get_threshold()
    is_ours = 0 < usual < _NEW_OBJECTS  # and not off, nor raised by the user or by another thread
    if is_ours:
        gc.set_threshold(_NEW_OBJECTS, *older)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(usual, *older)
