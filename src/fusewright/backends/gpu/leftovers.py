"""Cleaning up after objects without a finaliser, which would swallow any Ctrl-C that came while it ran."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from typing import Any


class Leftovers:
    def __init__(self) -> None:
        self._cleanups: dict[weakref.ref[Any], tuple[Callable[..., object], tuple[Any, ...]]] = {}
        self._dropped: deque[weakref.ref[Any]] = deque()

    def watch(self, owner: object, clean_up: Callable[..., object], *args: Any) -> None:
        self._cleanups[weakref.ref(owner, self._dropped.append)] = clean_up, args

    def sweep(self) -> None:
        """Cleans up after each owner that is gone."""
        while self._dropped:
            try:
                clean_up, args = self._cleanups.pop(self._dropped.popleft())
            except (IndexError, KeyError):  # another thread took it, or Ctrl-C cut `watch` short
                continue
            clean_up(*args)
