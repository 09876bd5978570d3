"""Whether memory accesses in and between sibling loops can reach the same element."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fusewright.ir.indexing import ZERO, Index, Var, constant, may_meet, may_overtake
from fusewright.spirv.analysis.counters import Trips
from fusewright.spirv.analysis.memory import Access, Region
from fusewright.spirv.analysis.symbols import Symbols

Subscripts = tuple[Index | None, ...]
SubscriptTest = Callable[[Index, Index, int], bool]

_MOST_COMPARISONS = 100  # for one access; more would make a long chain of loops take quadratic time


class Reference(NamedTuple):
    """An access with its subscripts worked out."""

    access: Access
    subscripts: Subscripts
    bits: int  # the subscripts hold modulo 2**bits


class Conflict(NamedTuple):
    earlier: Access
    later: Access
    is_examined: bool = True  # False if there were too many accesses to compare


class Tests:
    """The tests on one pair of subscripts, for loops at `depth` that run as `trips` says.

    Subscripts are compared as integers, which proves nothing if they may differ by a multiple of 2**bits.
    """

    def __init__(self, symbols: Symbols, depth: int, trips: Trips) -> None:
        self._symbols, self._depth, self._trips = symbols, depth, trips

    def meet(self, first: Index, second: Index, bits: int) -> bool:
        """Can they be equal, in any two iterations?"""
        return self._may_wrap(first, second, bits) or may_meet(first, second, self._varying(first))

    def overtake(self, first: Index, second: Index, bits: int) -> bool:
        """Can `second` name what `first` names in a later iteration?"""
        axis = self._trips.axis
        if self._may_wrap(first, second, bits):
            return True
        if self._keep_to_rows(first, second):
            return False
        private = [symbol for symbol in self._varying(first) if symbol is not axis]
        return may_overtake(first, second, axis, private, self._symbols.extents.get(axis))

    def _may_wrap(self, first: Index, second: Index, bits: int) -> bool:
        """Whether their difference, in any two iterations, can be a multiple of 2**bits other than 0."""
        moving = Index({a: f for a, f in first.terms.items() if self._varying(Index({a: 1}, 0))}, 0)
        rest = first - moving - second
        if rest.const % math.gcd(1 << bits, *moving.terms.values(), *rest.terms.values()):
            return False  # their low bits always differ
        (lo, hi), (rest_lo, rest_hi) = self._symbols.usual_range(moving), self._symbols.usual_range(rest)
        return lo + rest_lo <= -1 << bits or hi + rest_hi >= 1 << bits

    def _varying(self, index: Index) -> list[Var]:
        return [symbol for symbol in index.vars if self._symbols.levels.get(symbol, 0) >= self._depth]

    def _keep_to_rows(self, first: Index, second: Index) -> bool:
        """Whether both are `origin + k * pitch + column` with a run-time pitch, and no column leaves its row."""
        (origin, pitch, first_column), (*other, second_column) = self._as_row(first), self._as_row(second)
        if not pitch.terms or [origin, pitch] != other:
            return False
        if columns := [column for column in (first_column, second_column) if column.terms]:
            return all(self._stays_below(column, pitch) for column in columns)
        # The counter's own step is not zero, or the loop would never end.
        step = self._trips.step
        atom, factor = next(iter(pitch.terms.items()))
        return atom in step.terms and pitch * step.terms[atom] == step * factor

    def _stays_below(self, column: Index, pitch: Index) -> bool:
        extents = (self._symbols.extents.get(axis) for axis in column.vars if axis.index == column)
        return any(extent is not None and (pitch - extent).lo >= 0 for extent in extents)

    def _as_row(self, index: Index) -> tuple[Index, Index, Index]:
        axis = self._trips.axis
        origin, pitch, column = constant(index.const), ZERO, ZERO
        for atom, factor in index.terms.items():
            term = Index({atom: factor}, 0)
            pair = self._symbols.factors.get(atom, ()) if isinstance(atom, Var) else ()
            others = [symbol for symbol in pair if symbol is not axis]
            if atom is axis:
                pitch += factor
            elif len(others) == 1 and not self._varying(others[0].index):
                pitch += others[0].index * factor
            elif self._varying(term):
                column += term
            else:
                origin += term
        return origin, pitch, column


class _Family:
    """References whose subscripts differ only by constants, so that one test can often clear them all."""

    def __init__(self, first: Reference) -> None:
        self.members = {first.subscripts: first}
        self.bits = first.bits
        self._first = first.subscripts
        self._offsets = [(0, 0, 0)] * len(first.subscripts)  # least, greatest and GCD, from the first's

    def add(self, reference: Reference) -> None:
        self.members.setdefault(reference.subscripts, reference)
        self.bits = min(self.bits, reference.bits)
        for dimension, (base, index) in enumerate(zip(self._first, reference.subscripts)):
            if base is not None and index is not None:
                (lo, hi, unit), offset = self._offsets[dimension], index.const - base.const
                self._offsets[dimension] = min(lo, offset), max(hi, offset), math.gcd(unit, offset)

    def hull(self) -> Subscripts:
        return tuple(
            base + Var(lo // unit, hi // unit).index * unit if base is not None and unit else base
            for base, (lo, hi, unit) in zip(self._first, self._offsets)
        )


class Footprint:
    """A set of references, arranged so that a new one is compared with few of them."""

    def __init__(self) -> None:
        self._families: defaultdict[tuple[Region, bool], dict[Subscripts, _Family]] = defaultdict(dict)
        self._aliases: defaultdict[tuple[str, bool], dict[Region, Access]] = defaultdict(dict)

    def add(self, reference: Reference) -> None:
        access = reference.access
        shape = tuple(None if index is None else index - index.const for index in reference.subscripts)
        families = self._families[access.region, access.writes]
        if shape in families:
            families[shape].add(reference)
        else:
            families[shape] = _Family(reference)
        if access.region.alias_class:
            self._aliases[access.region.alias_class, access.writes].setdefault(access.region, access)

    def conflict(self, later: Reference, test: SubscriptTest) -> Conflict | None:
        """A reference that `test` cannot tell apart from `later` in any dimension, where one of the two writes."""
        access = later.access
        for writes in (True, False) if access.writes else (True,):
            for region, earlier in self._aliases.get((access.region.alias_class or "", writes), {}).items():
                if region is not access.region:
                    return Conflict(earlier, access)
            for count, (earlier, is_apart) in enumerate(self._compare(later, writes, test)):
                if not is_apart or count == _MOST_COMPARISONS:
                    return Conflict(earlier, access, is_examined=not is_apart)
        return None

    def _compare(self, later: Reference, writes: bool, test: SubscriptTest) -> Iterator[tuple[Access, bool]]:
        def is_apart(subscripts: Subscripts, family: _Family) -> bool:
            bits = min(family.bits, later.bits)
            return any(
                first is not None and second is not None and not test(first, second, bits)
                for first, second in zip(subscripts, later.subscripts)
            )

        for family in self._families.get((later.access.region, writes), {}).values():
            members = family.members.values()
            if len(members) > 1 and is_apart(family.hull(), family):
                yield next(iter(members)).access, True
            else:
                yield from ((member.access, is_apart(member.subscripts, family)) for member in members)
