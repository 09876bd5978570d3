"""How many times a loop runs, from the comparison that keeps it going."""

from __future__ import annotations

from typing import NamedTuple

from fusewright.ir.indexing import Index, constant
from fusewright.spirv.text.numbers import wrap

# Each opcode's relation, and whether it reads its operands as signed.
COMPARISONS = {
    "OpIEqual": ("==", True),
    "OpINotEqual": ("!=", True),
    **{
        f"Op{sign}{name}": (relation, sign == "S")
        for sign in "SU"
        for name, relation in (("LessThan", "<"), ("LessThanEqual", "<="), ("GreaterThan", ">"))
    },
    "OpSGreaterThanEqual": (">=", True),
    "OpUGreaterThanEqual": (">=", False),
}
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

    def strict(self) -> Condition:
        """The same condition with < or > for <= or >=, where moving the bound cannot overflow it."""
        (least, greatest), (lo, hi) = self._limits(), self._range(self.bound)
        if self.relation == "<=" and hi < greatest:
            return self._replace(relation="<", bound=wrapped(self.bound + 1, self.width))
        if self.relation == ">=" and lo > least:
            return self._replace(relation=">", bound=wrapped(self.bound - 1, self.width))
        return self

    def passes(self) -> tuple[int, bool]:
        """The most times that the condition holds in a loop that ends, and whether it is always just so many."""
        unknown = 1 << self.width, False
        step = self.step.const
        if self.step.terms or not step:
            return unknown
        least, greatest = self._limits()
        (start_lo, start_hi), (bound_lo, bound_hi) = self._range(self.start), self._range(self.bound)
        exact = start_lo == start_hi and bound_lo == bound_hi
        if self.relation == "<" and step > 0 and bound_hi - 1 + step <= greatest:
            return max(0, -((start_lo - bound_hi) // step)), exact
        if self.relation == ">" and step < 0 and bound_lo + 1 + step >= least:
            return max(0, -((start_hi - bound_lo) // step)), exact
        if self.relation == "!=" and exact:
            count, rest = divmod(bound_lo - start_lo, step)
            return (count, True) if count >= 0 and not rest else unknown
        return unknown

    def distance(self) -> Index | None:
        """How often the condition holds, if it ever does, as an expression of run-time values."""
        is_wide = self.width >= 32  # narrow values do overflow in practice
        if is_wide and not self.step.terms and (self.relation, self.step.const) in (("<", 1), (">", -1)):
            return (self.bound - self.start) * self.step.const
        return None

    def _limits(self) -> tuple[int, int]:
        least = -(1 << self.width - 1) if self.signed else 0
        return least, least + (1 << self.width) - 1

    def _range(self, value: Index) -> tuple[int, int]:
        if not value.terms:
            held = wrap(value.const, self.width, self.signed)
            return held, held
        least, greatest = self._limits()
        return (value.lo, value.hi) if least <= value.lo and value.hi <= greatest else (least, greatest)


def wrapped(value: Index, width: int) -> Index:
    """An expression that is equal modulo 2**width, with the smallest factors."""
    half = 1 << width - 1
    if all(-half <= factor < half for factor in (value.const, *value.terms.values())):
        return value
    terms = {atom: held for atom, factor in value.terms.items() if (held := wrap(factor, width))}
    return Index(terms, 0) + constant(wrap(value.const, width))
