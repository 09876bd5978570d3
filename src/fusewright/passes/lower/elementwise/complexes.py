"""Ops on complex numbers, as pairs of reals. None squares an operand that could overflow.

Branch cuts follow the sign of zero, as in Kahan's "Branch Cuts for Complex Elementary Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fusewright.ir.graph.dtypes import C64, C128, F32
from fusewright.ir.kernel.library.complex_numbers import INF, Complex, choose, huge_size, in_range
from fusewright.ir.kernel.library.long_floats import (
    Long,
    eighth_turns,
    long_add,
    long_arctangent,
    long_log_hypot,
    long_quotient,
    long_sum,
    sum_of_products,
)
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.lower.elementwise.comparison import compare
from fusewright.passes.lower.elementwise.elements import Parts


def apply(opcode: str, elements: list[Parts]) -> Parts:
    answer = RULES[opcode](*(Complex(*element) for element in elements))
    return (answer.real, answer.imag) if isinstance(answer, Complex) else (answer,)


def _sign(z: Complex) -> Complex:
    scaled, _ = in_range(z)
    return choose(z.is_zero(), z, scaled.over(abs(scaled)))


def _extremum(direction: str) -> Callable[[Complex, Complex], Complex]:
    def rule(x: Complex, y: Complex) -> Complex:
        dtype = C64 if x.real.dtype is F32 else C128
        first = compare((x.real, x.imag), (y.real, y.imag), dtype, direction)
        return choose((first & ~y.imag.is_nan()) | x.real.is_nan() | x.imag.is_nan(), x, y)

    return rule


def _sqrt(z: Complex) -> Complex:
    scaled, scale = in_range(z)
    larger = ((abs(scaled.real) + abs(scaled)) * 0.5).op("sqrt") / scale
    infinite = abs(z.imag).equal(INF)
    smaller = infinite.select(INF, z.is_zero().select(0, abs(z.imag) / (larger + larger)))
    larger = infinite.select(INF, larger)
    left = z.real < 0
    return Complex(left.select(smaller, larger), left.select(larger, smaller).copy_sign(z.imag))


def _rsqrt(z: Complex) -> Complex:
    root = _sqrt(z).conjugate()
    size = abs(root)
    plain = root.over(size).over(size)
    return choose(z.is_zero(), z.like(INF, math.nan), choose(z.is_infinite(), root.direction().scaled(0), plain))


def _cbrt(z: Complex) -> Complex:
    scaled, scale = in_range(z, 3)
    size, angle = abs(scaled).op("cbrt") / scale, z.imag.op("atan2", z.real) / 3
    return Complex(size * angle.op("cos"), _times(size, angle.op("sin")))


def _times(size: Scalar, factor: Scalar) -> Scalar:
    """A product in which an exact zero beats an infinity or a NaN, so that a real argument has a real result."""
    return (factor.equal(0) & ~(abs(size) < INF)).select(factor, size * factor)


def _grown(x: Scalar, size: Scalar, share: float, factor: Scalar) -> Scalar:
    """size * factor, where a size that has overflowed stands for share * exp(x) and the product may yet be finite."""
    half = (x * 0.5).op("exp")
    overflowed = abs(size).equal(INF)
    return _times(overflowed.select(half, 1), _times(overflowed.select((half * share).copy_sign(size), size), factor))


def _polar(x: Scalar, size: Scalar, angle: Scalar) -> Complex:
    """The number of modulus `size`, which is exp(x). For x = -inf it needs no angle."""
    angle = (x.equal(-INF) & ~(abs(angle) < INF)).select(0, angle)
    return Complex(_grown(x, size, 1, _cosine(x, angle)), _grown(x, size, 1, angle.op("sin")))


def _cosine(x: Scalar, angle: Scalar) -> Scalar:
    """As in C, a result of infinite modulus and unknown angle still has one infinite part."""
    return (x.equal(INF) & ~(abs(angle) < INF)).select(1, angle.op("cos"))


def _exp(z: Complex) -> Complex:
    return _polar(z.real, z.real.op("exp"), z.imag)


def _expm1(z: Complex) -> Complex:
    whole, half_sine = _exp(z), (z.imag * 0.5).op("sin")
    near = z.real.op("expm1") * z.imag.op("cos") - half_sine * half_sine * 2
    return Complex((abs(z.real) < 1).select(near, whole.real - 1), whole.imag)


def _log_modulus(z: Complex, excess: Scalar) -> Scalar:
    """log |z|, given |z|^2 - 1 for use near the unit circle."""
    scaled, scale = in_range(z)
    far = abs(scaled).op("log") - scale.op("log") * 2
    return (abs(excess) < 0.75).select(excess.op("log1p") * 0.5, far)


def _log(z: Complex) -> Complex:
    larger, smaller = z.larger_part(), abs(z.imag).at_most(abs(z.real))
    excess = (larger - 1) * (larger + 1) + smaller * smaller
    return Complex(_log_modulus(z, excess), z.imag.op("atan2", z.real))


def _log2(z: Complex) -> Complex:
    natural = _log(z)
    return Complex(natural.real * (1 / math.log(2)), natural.imag * (1 / math.log(2)))


def _log1p(z: Complex) -> Complex:
    excess = z.real * (z.real + 2) + z.imag * z.imag
    return Complex(_log_modulus(z.shifted(1), excess), z.imag.op("atan2", z.real + 1))


def _long_log(z: Complex) -> tuple[Long, Long]:
    """The parts of log z, for a finite z that is not zero."""
    run, rise, huge = z.larger_part(), abs(z.imag).at_most(abs(z.real)), huge_size(z)
    scale = (run > huge**2).select(huge**-2, (run < 1 / huge).select(huge**2, run.like(1)))
    slope = long_quotient(long_sum(rise * scale), long_sum(run * scale))
    is_steep, is_left = abs(z.real) < abs(z.imag), z.real < 0
    turns = eighth_turns(is_steep.select(2, is_left.select(4, run.like(0))))
    small = Long(*((is_steep ^ is_left).select(-part, part) for part in long_arctangent(slope)))
    sign = run.like(1).copy_sign(z.imag)
    return long_log_hypot(run, slope), Long(*(part * sign for part in long_add(turns, small)))


def _power(x: Complex, y: Complex) -> Complex:
    """exp(y log x). The result is as good as that product is absolutely, so it is carried in more digits."""
    (long_size, long_angle), real, imag = _long_log(x), long_sum(y.real), long_sum(y.imag)
    growth, growth_rest = sum_of_products(real, long_size, -imag, long_angle)
    turn, turn_rest = sum_of_products(real, long_angle, imag, long_size)

    # Where those are not finite, the plain formulas give the limits.
    is_regular = x.is_finite() & ~x.is_zero()
    logarithm = is_regular.select(long_size.head + long_size.tail, abs(x).op("log"))
    angle = x.imag.op("atan2", x.real)
    plain_growth = _times(logarithm, y.real) - _times(y.imag, angle)
    plain_turn = _times(y.real, angle) + _times(logarithm, y.imag)
    has_rests = [is_regular & (abs(rest) < 2**-8) for rest in (growth_rest, turn_rest)]
    growth = has_rests[0].select(growth, plain_growth)
    turn = (has_rests[1] & turn.not_equal(0)).select(turn, plain_turn)
    rest = Complex(has_rests[0].select(growth_rest, 0), has_rests[1].select(turn_rest, 0))

    # On the real axis the modulus of a real power is the real function's, which is exact where it can be.
    is_real = x.imag.equal(0) & y.imag.equal(0)
    length = is_real.select(abs(x.real).op("power", y.real), growth.op("exp"))
    rough = _polar(length.equal(0).select(-INF, growth), length, turn)
    rest = Complex(is_real.select(0, rest.real), rest.imag)
    plain = choose(rough.is_finite() & ~rest.is_zero(), rough + rough * rest, rough)
    plain = choose(x.is_zero() & (y.real > 0), x.like(0), plain)
    return choose(y.is_zero() | x.shifted(-1).is_zero(), x.like(1), plain)


def _hyperbolic(z: Complex, along: str, across: str) -> Complex:
    x, size = z.real, abs(z.real)
    parts = [(x.op(along), _cosine(size, z.imag)), (x.op(across), z.imag.op("sin"))]
    # The hyperbolic sine of zero leaves its part zero, whatever the angle.
    return Complex(*((a.equal(0) & b.is_nan()).select(a, _grown(size, a, 0.5, b)) for a, b in parts))


def _sinh(z: Complex) -> Complex:
    return _hyperbolic(z, "sinh", "cosh")


def _cosh(z: Complex) -> Complex:
    return _hyperbolic(z, "cosh", "sinh")


def _tanh(z: Complex) -> Complex:
    """(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y), whose denominator cannot cancel."""
    sinh, sin, cos = z.real.op("sinh"), z.imag.op("sin"), z.imag.op("cos")
    norm = sinh * sinh + cos * cos
    near = Complex(sinh * z.real.op("cosh") / norm, z.imag.equal(0).select(z.imag, sin * cos / norm))
    decay = (-abs(z.real)).op("exp")
    far = Complex(norm.like(1).copy_sign(z.real), _times(sin * cos * 4, decay) * decay)
    far = choose(abs(z.imag) < INF, far, Complex(far.real, norm.like(0).copy_sign(z.imag)))
    near = Complex(z.real.equal(0).select(z.real, near.real), near.imag)
    return choose((abs(sinh) > huge_size(z)) & ((abs(z.imag) < INF) | abs(z.real).equal(INF)), far, near)


def _logistic(z: Complex) -> Complex:
    """With d = exp(-|x|), the denominator's squared modulus is (1 - d)^2 + 4 d cos^2(y / 2), which cannot cancel."""
    decay, gap = (-abs(z.real)).op("exp"), -(-abs(z.real)).op("expm1")
    angle = (abs(z.real).equal(INF) & ~(abs(z.imag) < INF)).select(0, z.imag)
    half_cosine = (angle * 0.5).op("cos")
    lift = half_cosine * half_cosine * 2  # 1 + cos y
    norm = gap * gap + decay * lift * 2
    left = (gap < 0.5).select(lift - gap, decay + angle.op("cos")) / norm * decay
    return Complex((z.real < 0).select(left, (gap + decay * lift) / norm), angle.op("sin") / norm * decay)


def _factored_sum(a: Complex, b: Complex) -> tuple[Complex, Scalar, Scalar]:
    """a + b as a product: a number whose larger part is 1, a size, and 2 if the size alone would overflow or else 1."""
    fits = (a + b).is_finite()
    total = choose(fits, a + b, a.scaled(0.5) + b.scaled(0.5))
    return total.over(total.larger_part()), total.larger_part(), fits.select(1, a.real.like(2))


def _atan2(y: Complex, x: Complex) -> Complex:
    """-i log(p / sqrt(p q)) for p, q = x +- iy. That is half the angle from q to p, or its opposite, + i/2 log |q / p|.

    Where p and q are close, whatever would cancel between them is found from y instead.
    """
    (p, p_size, p_factor), (q, q_size, q_factor) = _factored_sum(x, y.times_i()), _factored_sum(x, y.over_i())
    q_leads = p_size * (p_factor / q_factor) < q_size
    size, factor = q_leads.select(q_size, p_size), q_leads.select(q_factor, p_factor)
    least, least_size = choose(q_leads, p, q), q_leads.select(p_size, q_size)
    x, y = (z.over(size).scaled(1 / factor) for z in (x, y))

    doubled = Complex(p.dot(q), least.dot(y) * 2)
    angle = doubled.imag.op("atan2", doubled.real) * 0.5
    root = p * _sqrt(doubled).conjugate()  # a multiple of sqrt(p q), which is negative if the angle is the wrong one
    side = root.real.like(1).copy_sign(x.real * x.imag + y.real * y.imag)  # of the square root's cut
    on_cut = abs(root.real) < 4 * float(size.dtype.limits.eps)
    opposite = on_cut.select(root.imag * side, root.real) < 0
    real = opposite.select(angle - angle.like(math.pi).copy_sign(angle), angle)

    sign = q_leads.select(1, size.like(-1))
    excess = x.dot(y.over_i()) * sign * 4 / least.dot(least)
    factor /= q_leads.select(p_factor, q_factor)
    ratio = size / least_size * factor
    log_ratio = (ratio < INF).select(ratio.op("log"), size.op("log") - least_size.op("log") + factor.op("log"))
    growth = (ratio < huge_size(x)).select((excess * ratio * ratio).op("log1p"), excess.op("log") + log_ratio * 2)
    return Complex(real, growth * sign * 0.25)


def _arc_parts(z: Complex) -> tuple[Complex, Complex, Scalar]:
    """sqrt(1 - z), sqrt(1 + z) and the imaginary part of asin z."""
    below, above = _sqrt((-z).shifted(1)), _sqrt(z.shifted(1))
    near = (below.real * above.imag - below.imag * above.real).op("asinh")
    far = (abs(z.scaled(0.5)).op("log") + math.log(4)).copy_sign(z.imag)
    return below, above, (z.larger_part() > huge_size(z)).select(far, near)


def _asin(z: Complex) -> Complex:
    below, above, imag = _arc_parts(z)
    run = (z.larger_part() > huge_size(z)).select(abs(z.imag), below.real * above.real - below.imag * above.imag)
    return Complex(z.real.equal(0).select(z.real, z.real.op("atan2", run)), imag)


def _acos(z: Complex) -> Complex:
    below, above, imag = _arc_parts(z)
    far = abs(z.imag).op("atan2", z.real)
    near = z.real.equal(0).select(math.pi / 2, below.real.op("atan2", above.real) * 2)
    return Complex(z.is_infinite().select(far, near), -imag)


def _acosh(z: Complex) -> Complex:
    turned = _acos(z)
    return Complex(abs(turned.imag), turned.real.copy_sign(z.imag))


def _atanh(z: Complex) -> Complex:
    x, y = abs(z.real), z.imag
    gap = (1 - x).op("hypot", y)
    beside_pole = ((1 + x).op("hypot", y).op("log") - gap.op("log")) * 0.5
    real = (gap < 0.25).select(beside_pole, (x / gap / gap * 4).op("log1p") * 0.25)
    imag = (y + y).op("atan2", (1 - x) * (1 + x) - y * y) * 0.5
    far = ((z.larger_part() > huge_size(z)) | z.is_infinite()) & ~y.is_nan()
    real = (z.is_infinite() | x.equal(0)).select(0, real)
    return Complex(real.copy_sign(z.real), far.select(y.like(math.pi / 2).copy_sign(y), imag))


RULES: dict[str, Callable[..., Complex | Scalar]] = {
    "abs": Complex.__abs__,
    "acos": _acos,
    "acosh": _acosh,
    "add": Complex.__add__,
    "asin": _asin,
    "asinh": lambda z: _asin(z.times_i()).over_i(),
    "atan2": _atan2,
    "atanh": _atanh,
    "cbrt": _cbrt,
    "cosh": _cosh,
    "cosine": lambda z: _cosh(z.times_i()),
    "divide": Complex.__truediv__,
    "exp2": lambda z: _polar(z.real * math.log(2), z.real.op("exp2"), z.imag * math.log(2)),
    "exponential": _exp,
    "exponential-minus-one": _expm1,
    "log": _log,
    "log-plus-one": _log1p,
    "log2": _log2,
    "logistic": _logistic,
    "maximum": _extremum("GE"),
    "minimum": _extremum("LE"),
    "multiply": Complex.__mul__,
    "negate": Complex.__neg__,
    "power": _power,
    "rsqrt": _rsqrt,
    "sign": _sign,
    "sine": lambda z: _sinh(z.times_i()).over_i(),
    "sinh": _sinh,
    "sqrt": _sqrt,
    "subtract": Complex.__sub__,
    "tan": lambda z: _tanh(z.times_i()).over_i(),
    "tanh": _tanh,
}
