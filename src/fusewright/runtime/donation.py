"""Arguments whose memory a program may overwrite, and give to its results."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fusewright.errors import Error
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.shapes import Shape
from fusewright.runtime.arguments import address_of


def donated_leaves(entry: Computation, donate: Collection[int]) -> list[int]:
    """The positions, among all the parameters' leaves, of those that are donated and hold data."""
    count = len(entry.parameters)
    if donate and max(donate) >= count:
        raise Error(f"donate names argument {max(donate)}, but the program takes {count} argument{'s' * (count != 1)}")
    chosen = set(donate)
    leaves = [(n, leaf) for n, parameter in enumerate(entry.parameters) for leaf in parameter.shape.leaves()]
    return [position for position, (n, leaf) in enumerate(leaves) if n in chosen and leaf.byte_size]


class Donation:
    """`reused` gives, for each leaf of the result that takes an argument's memory, that argument's leaf."""

    def __init__(self, entry: Computation, donate: Collection[int], reused: Mapping[int, int]) -> None:
        self._donated = donated_leaves(entry, donate)
        given = [leaf for parameter in entry.parameters for leaf in parameter.shape.leaves()]
        results = list(entry.root.shape.leaves())
        self._recast: dict[int, Shape] = {
            n: results[n] for n, source in reused.items() if not results[n].matches(given[source])
        }

    def unsafe(self, leaves: Sequence[np.ndarray]) -> list[int]:
        """The donated leaves that are read-only, or share memory with another leaf."""
        shared = _overlapping(leaves) if any(leaves[n].flags.writeable for n in self._donated) else ()
        return [n for n in self._donated if n in shared or not leaves[n].flags.writeable]

    def recast(self, returned: np.ndarray | tuple[np.ndarray, ...]) -> np.ndarray | tuple[np.ndarray, ...]:
        """An argument comes back as it went in, which need not be the shape of the result that it now holds."""
        results = list(returned) if isinstance(returned, tuple) else [returned]
        for n, shape in self._recast.items():
            results[n] = results[n].reshape(-1).view(shape.dtype.numpy).reshape(shape.dims)
        return tuple(results) if isinstance(returned, tuple) else results[0]


def _overlapping(leaves: Sequence[np.ndarray]) -> set[int]:
    """The leaves are contiguous."""
    if all(leaf.flags.owndata for leaf in leaves) and len(set(map(id, leaves))) == len(leaves):
        return set()
    found: set[int] = set()
    reach, furthest = 0, 0
    for start, size, n in sorted([(address_of(leaf), leaf.nbytes, n) for n, leaf in enumerate(leaves) if leaf.size]):
        if start < reach:
            found.update((n, furthest))
        if start + size > reach:
            reach, furthest = start + size, n
    return found
