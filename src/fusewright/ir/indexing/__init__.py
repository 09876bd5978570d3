"""Index expressions in one normal form, and tests of whether two of them can meet."""

from fusewright.ir.indexing.dependence import may_equal, may_meet, may_overtake
from fusewright.ir.indexing.expressions import ZERO, Div, Index, Mod, Var, constant, delinearize, linearize, total

__all__ = [
    "ZERO",
    "Div",
    "Index",
    "Mod",
    "Var",
    "constant",
    "delinearize",
    "linearize",
    "may_equal",
    "may_meet",
    "may_overtake",
    "total",
]
