"""The table of instructions that compute registers from registers."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fusewright.backends.cuda.simulator.syntax import TYPES

# A register of every active thread: an array, or a NumPy scalar if they all agree. It is never changed in place.
Value = Any


class Operation(NamedTuple):
    compute: Callable[..., Value]  # returns a tuple if there are several results
    operands: tuple[np.dtype[Any], ...]
    results: int = 1


Rule = Callable[..., Operation | None]
_RULES: list[tuple[re.Pattern[str], Rule]] = []


def rule(pattern: str) -> Callable[[Rule], Rule]:
    """Defines the mnemonics that match. A dot is literal, and the groups are the rule's arguments."""

    def add(function: Rule) -> Rule:
        _RULES.append((re.compile(pattern.replace(".", r"\.")), function))
        return function

    return add


def operation(compute: Callable[..., Value], *types: str, results: int = 1) -> Operation:
    return Operation(compute, tuple(TYPES[name] for name in types), results)


@functools.cache
def find(mnemonic: str) -> Operation | None:
    for pattern, make in _RULES:
        if found := pattern.fullmatch(mnemonic):
            return make(*found.groups())
    return None
