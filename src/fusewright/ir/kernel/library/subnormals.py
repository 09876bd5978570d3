"""Products and quotients of a number that may be tiny and positive, in which no arithmetic meets a subnormal.

Intel's processors take a hundred times as long over one that does. A subnormal result is rounded twice, and so may be
off by three quarters of a unit; any other is the plain op's.
"""

from __future__ import annotations

from fusewright.ir.kernel.library.floats import bits_of, format_of
from fusewright.ir.kernel.library.registry import function
from fusewright.ir.kernel.scalar import Scalar

_MODERATE = 24  # the other operand is within 2 to this of 1, or else the op is the plain one
_LIFT = 64


def scale_tiny(x: Scalar, other: Scalar, how: tuple[str, bool]) -> Scalar:
    """`how` names the op, and says whether a subnormal result is kept. Zeros, which masks make, take the usual way.

    It is written out where it is used, so that what depends on `other` alone leaves the loop.
    """
    is_moderate = (abs(other) > 2.0**-_MODERATE) & (abs(other) < 2.0**_MODERATE)
    wrap = (1 << x.dtype.bits - 1) - 1  # adding it makes the least positive number the least integer
    edge = bits_of(x.like(format_of(x.dtype).smallest_normal * 2.0**_MODERATE))
    is_tiny = bits_of(x) + wrap < is_moderate.select(edge, 1) + wrap
    return is_tiny.op("lifted", is_tiny.select(0, x).op(how[0], other), x, other, dtype=x.dtype, detail=how)


@function(cost=1, rare=True)
def lifted(_needed: Scalar, _usual: Scalar, x: Scalar, other: Scalar, how: tuple[str, bool]) -> Scalar:
    """The op on x times a power of two, which integer arithmetic puts in and takes out.

    An exponent field that starts from zero has no leading 1, which is what `floor` makes up for.
    """
    (opcode, is_kept), form = how, format_of(x.dtype)
    lift = _LIFT + (form.mantissa - 23)
    field, floor = lift << form.mantissa, form.smallest_normal * 2.0**lift
    raised = (bits_of(x) + field).bitcast(x.dtype)
    result = raised.at_most(raised + raised - floor).op(opcode, abs(other))
    lowered = bits_of(result.at_least((result + floor) * 0.5) if is_kept else result) - field
    lowered = lowered if is_kept else (result < floor).select(0, lowered)
    return lowered.bitcast(x.dtype).copy_sign(other)
