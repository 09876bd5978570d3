"""The unknowns in a function's integer expressions, and how large each can be."""

from __future__ import annotations

from collections.abc import Hashable

from fusewright.ir.indexing import Div, Index, Var, constant, total
from fusewright.spirv.integers import wrap

Range = tuple[int, int]

MOST_TERMS = 24  # a longer expression is replaced by a symbol
USUAL_MAGNITUDE = 1 << 16


class Symbols:
    """A symbol's own range is proved. Its *usual* range serves only to ask whether a subscript can wrap around.

    The two differ where nothing in the shader bounds a value, such as a uniform. It is then taken to stay within
    `USUAL_MAGNITUDE`, for otherwise even `a[4 * i]` could wrap in every loop with a run-time bound.
    """

    def __init__(self) -> None:
        self.levels: dict[Var, int] = {}
        self.factors: dict[Var, tuple[Var, Var]] = {}  # of symbols that stand for products
        self.extents: dict[Var, Index] = {}  # upper bounds on run-time trip counts, by axis
        self.carries: dict[Var, int] = {}  # of symbols for the high bits that a shift clears: the bits below them
        self._usual: dict[Var, Range] = {}
        self._variables: dict[Hashable, Var] = {}

    def variable(self, key: Hashable, level: int, within: Range, usual: Range | None = None) -> Var:
        """The one variable for a key at a level."""
        if (key, level) not in self._variables:
            variable = self._variables[key, level] = Var(*within)
            self.levels[variable] = level
            if usual and usual != within:
                self._usual[variable] = usual
        return self._variables[key, level]

    def value(self, key: Hashable, level: int, width: int, within: Range | None = None, size: int = 0) -> Index:
        """A signed integer that is made from values as large as `size`."""
        least, greatest = limits(width)
        lo, hi = within if within and least <= within[0] and within[1] <= greatest else (least, greatest)
        size = max(size, USUAL_MAGNITUDE)
        usual = max(lo, min(hi, 0) - size) if lo == least else lo, min(hi, max(lo, 0) + size) if hi == greatest else hi
        return self.variable((key, width), level, (lo, hi), usual).index

    def level(self, index: Index) -> int:
        return max((self.levels.get(variable, 0) for variable in index.vars), default=0)

    def is_bounded(self, index: Index) -> bool:
        """Whether its usual range rests on no assumption."""
        return index.vars.isdisjoint(self._usual)

    def usual_range(self, index: Index) -> Range:
        lo = hi = index.const
        for atom, factor in index.terms.items():
            ends = self._usual.get(atom, (atom.lo, atom.hi)) if isinstance(atom, Var) else (atom.lo, atom.hi)
            if type(atom) is Div:
                inner = self.usual_range(atom.inner)
                ends = inner[0] // atom.by, inner[1] // atom.by
            lo += min(factor * end for end in ends)
            hi += max(factor * end for end in ends)
        return lo, hi

    def size(self, index: Index) -> int:
        return max(map(abs, self.usual_range(index)))

    def product(self, left: Index, right: Index, width: int) -> Index | None:
        if len(left.terms) * len(right.terms) > MOST_TERMS:
            return None
        parts = [(left, right.const), (right - right.const, left.const)]
        for first, first_factor in left.terms.items():
            for second, second_factor in right.terms.items():
                if not isinstance(first, Var) or not isinstance(second, Var):
                    return None
                parts.append((self._multiply(first, second, width).index, first_factor * second_factor))
        return total(parts)

    def _multiply(self, first: Var, second: Var, width: int) -> Var:
        least, greatest = limits(width)
        within = _corners((first.lo, first.hi), (second.lo, second.hi))
        if within[0] < least or within[1] > greatest:
            within = least, greatest
        usual = _corners(self.usual_range(first.index), self.usual_range(second.index))
        if first in self._usual and second in self._usual:  # such as a row times a pitch: one more unknown
            size = max(self.size(first.index), self.size(second.index))
            usual = max(usual[0], -size), min(usual[1], size)
        level = max(self.levels[first], self.levels[second])
        product = self.variable((frozenset((first, second)), width), level, within, usual)
        self.factors[product] = first, second
        return product


def _corners(first: Range, second: Range) -> Range:
    products = [left * right for left in first for right in second]
    return min(products), max(products)


def limits(width: int, signed: bool = True) -> Range:
    least = -(1 << width - 1) if signed else 0
    return least, least + (1 << width) - 1


def fits(value: Index, width: int, signed: bool = True) -> bool:
    least, greatest = limits(width, signed)
    return least <= value.lo and value.hi <= greatest


def wrapped(value: Index, width: int) -> Index:
    """An expression that is equal modulo 2**width, with the smallest factors."""
    half = 1 << width - 1
    if all(-half <= factor < half for factor in (value.const, *value.terms.values())):
        return value
    terms = {atom: held for atom, factor in value.terms.items() if (held := wrap(factor, width))}
    return Index(terms, 0) + constant(wrap(value.const, width))
