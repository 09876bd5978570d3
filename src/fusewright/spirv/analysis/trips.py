"""How many times a loop runs, from the comparison that keeps it going."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from fusewright.ir.indexing import Index, constant
from fusewright.spirv.analysis.symbols import Range, Symbols, fits, limits, wrapped
from fusewright.spirv.integers import wrap

ENDLESS = 1 << 64  # more passes than any loop makes
NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class Condition(NamedTuple):
    """The loop goes on while `start + step * k` stands in `relation` to `bound`, for k = 0, 1, 2..."""

    start: Index
    step: Index
    relation: str
    bound: Index
    signed: bool
    width: int

    def normalised(self) -> Condition:
        """The same condition with < or >, wherever ranges show that it is the same."""
        (least, greatest), (lo, hi) = limits(self.width, self.signed), self._range(self.bound)
        if self.relation == "<=" and hi < greatest:
            return self._replace(relation="<", bound=wrapped(self.bound + 1, self.width))
        if self.relation == ">=" and lo > least:
            return self._replace(relation=">", bound=wrapped(self.bound - 1, self.width))
        if self.relation == "!=" and self._stride == 1 and self._range(self.start)[1] <= lo:
            return self._replace(relation="<")
        if self.relation == "!=" and self._stride == -1 and self._range(self.start)[0] >= hi:
            return self._replace(relation=">")
        return self

    def passes(self) -> tuple[int, bool]:
        """The most times that the condition holds, and whether it is always just so many."""
        step, (least, greatest) = self._stride, limits(self.width, self.signed)
        (start_lo, start_hi), (bound_lo, bound_hi) = self._range(self.start), self._range(self.bound)
        exact = start_lo == start_hi and bound_lo == bound_hi
        if self.relation == "<" and step > 0 and bound_hi - 1 + step <= greatest:
            return max(0, -((start_lo - bound_hi) // step)), exact
        if self.relation == ">" and step < 0 and bound_lo + 1 + step >= least:
            return max(0, -((start_hi - bound_lo) // step)), exact
        if self.relation == "!=" and exact and step:
            count, rest = divmod(bound_lo - start_lo, step)
            if count >= 0 and not rest:
                return count, True
        return ENDLESS, False

    def usual_passes(self, symbols: Symbols) -> int:
        """The most times that it holds while unbounded values keep to their usual ranges."""
        if not self.step.terms and symbols.is_bounded(self.start) and symbols.is_bounded(self.bound):
            return self.passes()[0]
        start, bound = (each if each.terms else self._exact(each, symbols) for each in (self.start, self.bound))
        passes = symbols.size(bound - start) // max(abs(self._stride), 1) + (self.relation in ("<=", ">="))
        return passes + (abs(self._stride) > 1)

    def key(self, symbols: Symbols, must_end: bool) -> Hashable:
        """Conditions with one key hold equally often. `must_end` says that nothing else ends the loop."""
        most, is_exact = self.passes()
        if is_exact:
            return most
        direction = {"<": 1, "<=": 1, ">": -1, ">=": -1}.get(self.relation, 0)
        # A step of 1 overflows only if the bound is the last value that there is, and then the loop never ends.
        if direction * self._stride > 0 and (most < ENDLESS or (must_end and abs(self._stride) == 1)):
            distance = (self._exact(self.bound, symbols) - self._exact(self.start, symbols)) * direction
            return distance + (self.relation in ("<=", ">=")), abs(self._stride)
        return self

    def distance(self) -> Index | None:
        """How often the condition holds, if it ever does, as an expression of run-time values."""
        is_wide = self.width >= 32  # narrow values do overflow in practice
        if is_wide and (self.relation, self._stride) in (("<", 1), ("<=", 1), (">", -1), (">=", -1)):
            return (self.bound - self.start) * self._stride + (self.relation in ("<=", ">="))
        return None

    @property
    def _stride(self) -> int:
        """The step, if it is a constant; otherwise 0."""
        return 0 if self.step.terms else self.step.const

    def _exact(self, value: Index, symbols: Symbols) -> Index:
        """The very number that the comparison sees."""
        if not value.terms:
            return constant(wrap(value.const, self.width, self.signed))
        if fits(value, self.width, self.signed):
            return value
        key = "compared", value, self.width, self.signed
        return symbols.variable(key, symbols.level(value), limits(self.width, self.signed)).index

    def _range(self, value: Index) -> Range:
        if not value.terms:
            held = wrap(value.const, self.width, self.signed)
            return held, held
        return (value.lo, value.hi) if fits(value, self.width, self.signed) else limits(self.width, self.signed)
