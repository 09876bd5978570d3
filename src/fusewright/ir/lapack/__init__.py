"""LAPACK as data: for each routine, a plan of the calls to make, which Python or native code then follows."""

from fusewright.ir.lapack.plans import Part, Plan
from fusewright.ir.lapack.pointers import Routine, record
from fusewright.ir.lapack.routines import NAMES, plan_call
from fusewright.ir.lapack.targets import PREFIX, batch_of, plan_of, routine_of, run, transposed, upright_operands

__all__ = [
    "NAMES",
    "PREFIX",
    "Part",
    "Plan",
    "Routine",
    "batch_of",
    "plan_call",
    "plan_of",
    "record",
    "routine_of",
    "run",
    "transposed",
    "upright_operands",
]
