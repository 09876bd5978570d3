"""Keeps Python's garbage collector out of the compiler's way."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS = 200_000
_FROZEN_BY_PYTHON = 1000  # some releases start with a few hundred, and any `gc.freeze()` adds many more


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """A compilation makes many objects that live until its end, and each collection would walk them all in vain.

    What is left at the end is what cycles hold, at several times the cost of freeing it. A nested function that calls
    itself is such a cycle, with all that it uses.
    """
    usual, *older = gc.get_threshold()
    is_ours = 0 < usual < _NEW_OBJECTS  # and not off, nor raised by the user or by another thread
    if is_ours:
        gc.set_threshold(_NEW_OBJECTS, *older)
    try:
        yield
    finally:
        if is_ours:
            gc.set_threshold(usual, *older)


@contextmanager
def importing() -> Iterator[None]:
    """What imports make lasts for ever, so it joins the oldest generation without being walked in the younger ones."""
    known = len(sys.modules)
    with seldom_collecting():
        yield
        if len(sys.modules) > known and gc.get_freeze_count() < _FROZEN_BY_PYTHON:  # what the user has frozen stays so
            gc.freeze()
            gc.unfreeze()
