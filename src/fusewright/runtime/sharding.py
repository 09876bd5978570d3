"""Arrays that are spread over several devices which share one memory.

A program for such devices takes and gives whole arrays. Each device's buffer of a result is a window on the whole, so
the next call finds the whole again, and nothing is copied.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusewright.runtime.arguments import Buffer, ResidentArray

_WORTH_REMEMBERING = 1 << 15  # bytes

# The wholes that were put together from buffers of their own, by the first of those, for as long as all of them live.
_JOINED: dict[int, tuple[Sharding, list[weakref.ref[Any]], Buffer]] = {}


class Shard:
    """The buffer that one device has of a whole array."""

    __slots__ = ("position", "sharding", "whole")

    def __init__(self, whole: Buffer, sharding: Sharding, position: int) -> None:
        self.whole, self.sharding, self.position = whole, sharding, position

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.whole.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        view = np.asarray(self.whole)[self.sharding.windows[self.position]]
        view.flags.writeable = False  # other devices may have the same elements
        return np.array(view, dtype, copy=copy)

    def copy(self) -> np.ndarray:
        return np.array(self, order="C")


class Sharding(NamedTuple):
    """Which part of an array each device has, in the order of a program's devices."""

    dims: tuple[int, ...]
    windows: tuple[tuple[Any, ...], ...]
    terms: tuple[int, ...]  # of an array that is yet to be reduced, which term each device has; otherwise zeros
    combine: np.ufunc = np.add

    @staticmethod
    def tiled(dims: tuple[int, ...], devices: np.ndarray, combine: np.ufunc = np.add) -> Sharding:
        """`devices` has an axis for each of the array's, then one of terms, and one of copies."""
        places = [place for _, place in sorted((device, place) for place, device in np.ndenumerate(devices))]
        sizes = [size // count for size, count in zip(dims, devices.shape)]
        windows = [(*(slice(n * size, (n + 1) * size) for n, size in zip(place, sizes)), ...) for place in places]
        return Sharding(dims, tuple(windows), tuple(place[-2] for place in places), combine)

    @property
    def shard_dims(self) -> tuple[int, ...]:
        return tuple(part.stop - part.start for part in self.windows[0][:-1])

    def split(self, whole: Buffer) -> list[Any]:
        shards = [Shard(whole, self, position) for position in range(len(self.windows))]
        if any(self.terms) and self.combine is np.add:
            return [np.zeros_like(shard) if term else shard for shard, term in zip(shards, self.terms)]
        return shards

    def join(self, shards: Sequence[Any], is_donated: bool, put: Callable[[np.ndarray], Buffer]) -> Buffer:
        """The result is writable only if no other buffers than these have its memory."""
        first = shards[0]
        if type(first) is Shard and first.sharding == self:
            whole = first.whole
            if all(type(x) is Shard and x.whole is whole and x.position == n for n, x in enumerate(shards)):
                return whole
        if not any(self.terms) and self.windows.count(self.windows[0]) == len(shards):
            return first if isinstance(first, ResidentArray) else np.asarray(first)
        if is_donated:
            return self._copied(shards)
        if all(isinstance(x, ResidentArray) for x in shards):
            return self._remembered(shards, put)
        is_lasting = all(type(x) is np.ndarray and x.flags.owndata for x in shards)
        is_large = is_lasting and first.nbytes * len(shards) >= _WORTH_REMEMBERING
        return self._remembered(shards, np.asarray) if is_large else self._copied(shards)

    def _copied(self, shards: Sequence[Any]) -> np.ndarray:
        whole, done = np.empty(self.dims, shards[0].dtype), []
        for term, window, shard in sorted(zip(self.terms, self.windows, shards), key=lambda each: each[0]):
            if (term, window) not in done:
                whole[window] = self.combine(whole[window], np.asarray(shard)) if term else np.asarray(shard)
                done.append((term, window))
        return whole

    def _remembered(self, shards: Sequence[Any], put: Callable[[np.ndarray], Buffer]) -> Buffer:
        """So that data which is put on the devices once is also copied only once."""
        key, forget = id(shards[0]), _JOINED.pop
        if (known := _JOINED.get(key)) and known[0] == self and all(x is seen() for x, seen in zip(shards, known[1])):
            return known[2]
        for shard in shards:  # a program to which one is donated then overwrites a copy
            if isinstance(shard, ResidentArray):
                shard.is_read_only = True  # type: ignore[misc]
            else:
                shard.flags.writeable = False
        whole = put(self._copied(shards))
        _JOINED[key] = self, [weakref.ref(x, lambda _: forget(key, None)) for x in shards], whole
        return whole


def over_shards(
    function: Callable[..., Any],
    parameters: Sequence[Sharding],
    results: Sequence[Sharding],
    donated: Collection[int],
    put: Callable[[np.ndarray], Buffer],
) -> Callable[..., tuple[Any, ...]]:
    """For a function of whole arrays, one that takes and gives each array's buffers in turn, one for each device."""
    count = len((*parameters, *results)[0].windows)
    joins = [(each.join, slice(n * count, (n + 1) * count), n in donated) for n, each in enumerate(parameters)]

    def call(*buffers: Any) -> tuple[Any, ...]:
        returned = function(*[join(buffers[span], is_donated, put) for join, span, is_donated in joins])
        wholes = returned if type(returned) is tuple else (returned,)
        return tuple([shard for sharding, whole in zip(results, wholes) for shard in sharding.split(whole)])

    return call
