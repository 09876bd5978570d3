"""Whether two subscripts can name the same element. False is a proof; True means that none was found."""

from __future__ import annotations

import math
from collections.abc import Iterable

from fusewright.ir.indexing.expressions import Index, Var


def may_equal(first: Index, second: Index) -> bool:
    """Can the two be equal? A variable that both name has the same value in both."""
    return _may_be_zero(first - second)


def may_meet(first: Index, second: Index, private: Iterable[Var]) -> bool:
    """Can the two be equal, if the `private` variables take their values independently in each?"""
    return may_equal(first.substitute(_copies(private)), second)


def may_overtake(
    first: Index, second: Index, axis: Var, private: Iterable[Var] = (), extent: Index | None = None
) -> bool:
    """Can `second`, at one value of `axis`, name what `first` names at a later value?

    If not, two loops over `axis` that make these accesses may run as one. The `private` variables, such as
    the axes of inner loops, take their values independently in the two. `extent` is the number of values that
    `axis` really takes, if only a run can tell.
    """
    if axis.extent < 2:
        return False
    first = first.substitute(_copies(private))
    # The SIV tests: with equal strides the axis cancels, and only the distance is left.
    # Each spelling keeps the exact range of one side, so either may give the proof.
    distance = Var(1, axis.extent - 1).index
    earlier, later = Var(axis.lo, axis.hi - 1).index, Var(axis.lo + 1, axis.hi).index
    for late, early in ((earlier + distance, earlier), (later, later - distance)):
        difference = first.substitute({axis: late}) - second.substitute({axis: early})
        if not _may_be_zero(difference):
            return False
        if extent is not None and not _may_be_zero(_given_positive(difference, extent + axis.lo - late)):
            return False
    return True


def _copies(variables: Iterable[Var]) -> dict[Var, Index]:
    return {var: Var(var.lo, var.hi).index for var in variables}


def _given_positive(difference: Index, margin: Index) -> Index:
    """Rewrite `difference` in terms of `margin`, which is known to be at least 1, where that removes a variable."""
    for atom, factor in margin.terms.items():
        if atom in difference.terms and abs(factor) == 1:
            return difference + (Var(1, max(margin.hi, 1)).index - margin) * (difference.terms[atom] * factor)
    return difference


def _may_be_zero(difference: Index) -> bool:
    """The bounds test, which with no variable left is ZIV, then the GCD test on every group of largest terms.

    The large terms can only make multiples of their GCD, and the small ones have to reach one of those. With all
    terms in the group this is the classic GCD test; with one, it tells a row of a flat array from its neighbour.
    """
    lo, hi = difference.lo, difference.hi
    if lo > 0 or hi < 0:
        return False
    divisor = 0
    for atom, factor in sorted(difference.terms.items(), key=lambda term: -abs(term[1])):
        divisor = math.gcd(divisor, factor)
        lo -= min(factor * atom.lo, factor * atom.hi)
        hi -= max(factor * atom.lo, factor * atom.hi)
        if hi // divisor * divisor < lo:
            return False
    return True
