"""Cuts a long vector into registers, and puts it together again. Neither takes an instruction."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusewright.backends.llvm.text import Body, shuffle_mask, vector_type


class Pieces(NamedTuple):
    """The first `number` runs of `size` lanes. Any other lanes come back as zeros."""

    element: str
    lanes: int
    size: int
    number: int

    @property
    def type(self) -> str:
        return vector_type(self.element, self.size)

    def cut(self, body: Body, vector: str) -> list[str]:
        if self.size == self.lanes:
            return [vector]
        starts = range(0, self.number * self.size, self.size)
        return [self._pick(body, self.lanes, vector, "poison", range(start, start + self.size)) for start in starts]

    def join(self, body: Body, pieces: Sequence[str]) -> str:
        lanes = self.size
        while lanes < self.lanes:
            pairs = zip(pieces[::2], [*pieces[1::2], "zeroinitializer"])
            pieces, lanes = [self._pick(body, lanes, *pair, range(2 * lanes)) for pair in pairs], 2 * lanes
        return pieces[0]

    def _pick(self, body: Body, lanes: int, first: str, second: str, picked: range) -> str:
        typed = vector_type(self.element, lanes)
        return body.define(f"shufflevector {typed} {first}, {typed} {second}, {shuffle_mask(picked)}")
