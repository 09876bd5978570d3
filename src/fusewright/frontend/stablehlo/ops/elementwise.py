"""The ops of StableHLO and CHLO that work on each element alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fusewright.errors import Error
from fusewright.frontend.stablehlo.ops.movement import broadcast
from fusewright.frontend.stablehlo.ops.operands import check_tensors
from fusewright.frontend.stablehlo.scope import RULES, Made, Scope, rule
from fusewright.frontend.stablehlo.tree import Operation
from fusewright.frontend.stablehlo.types import SYMBOLIC, spell
from fusewright.ir.definitions import special
from fusewright.ir.graph.dtypes import F32, Kind, unsigned
from fusewright.ir.graph.ops import OPS
from fusewright.ir.graph.tensors import Tensor, constant

_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_USUAL_ORDERS = {Kind.FLOAT: "FLOAT", Kind.COMPLEX: "FLOAT", Kind.SIGNED: "SIGNED"}
_BINARY = "add and atan2 complex divide maximum minimum multiply or power remainder shift_left shift_right_arithmetic"
_BINARY += " shift_right_logical subtract xor"


@rule(_BINARY + " chlo.mulhi", 2)
@rule("select clamp fma", 3)
@rule("abs cbrt ceil cosine count_leading_zeros exponential exponential_minus_one exp2 log2 floor imag is_finite", 1)
@rule("log log_plus_one logistic negate not popcnt real round_nearest_afz round_nearest_even rsqrt sign sine", 1)
@rule("sqrt tan tanh chlo.acos chlo.acosh chlo.asin chlo.asinh chlo.atanh chlo.cosh chlo.erf chlo.sinh chlo.tan", 1)
def same_in_hlo(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    opcode = op.opcode
    if op.attributes.entries and "result_accuracy" in OPS[opcode].attrs:
        return scope.emit(opcode, op, *operands, result_accuracy=_accuracy(op))
    return scope.emit(opcode, op, *operands)


def _accuracy(op: Operation) -> str | None:
    wanted = op.attributes.record("result_accuracy", None)
    if wanted is None:
        return None
    mode = wanted.word("mode", ("DEFAULT", "HIGHEST", "TOLERANCE"), "DEFAULT")
    tolerance = f"atol={wanted.real('atol', 0)},rtol={wanted.real('rtol', 0)},ulps={wanted.integer('ulps', 0)}"
    return {"HIGHEST": "{mode=highest}", "TOLERANCE": f"{{tolerance={{{tolerance}}}}}"}.get(mode)


@rule("convert", 1)
def convert(scope: Scope, op: Operation, x: Tensor) -> Made:
    # StableHLO drops the imaginary part even on the way to a truth value, and HLO does not.
    drops_imaginary = x.dtype.is_complex and not op.results[0].shape.dtype.is_complex
    return scope.emit("convert", op, x.op("real") if drops_imaginary else x, dims=x.dims)


@rule("reduce_precision", 1)
def reduce_precision(scope: Scope, op: Operation, x: Tensor) -> Made:
    bits: dict[str, Any] = {name: op.attributes.integer(name) for name in ("exponent_bits", "mantissa_bits")}
    return scope.emit("reduce-precision", op, x, **bits)


@rule("compare", 2)
def compare(scope: Scope, op: Operation, x: Tensor, y: Tensor) -> Made:
    direction = op.attributes.word("comparison_direction", _DIRECTIONS)
    order = op.attributes.word("compare_type", ("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"), "NOTYPE")
    stated = None if order in ("NOTYPE", _USUAL_ORDERS.get(x.dtype.kind, "UNSIGNED")) else order
    if not x.dtype.is_complex or direction in ("EQ", "NE"):
        return x.apply("compare", y, direction=direction, type=stated)
    check_alike(x, y)
    # StableHLO orders complex numbers by their real parts and then their imaginary ones, and HLO does not order them.
    (x_real, y_real), (x_imag, y_imag) = ([z.op(part) for z in (x, y)] for part in ("real", "imag"))
    by_real, by_imag = (a.op("compare", b, direction=direction) for a, b in ((x_real, y_real), (x_imag, y_imag)))
    return x_real.equal(y_real).select(by_imag, by_real)


def check_alike(*operands: Tensor) -> None:
    first, *rest = (x.node.shape for x in operands)
    for shape in rest:
        if not shape.matches(first):
            raise Error(f"needs operands of one type, but got {spell(first)} and {spell(shape)}")


def check_floats(*operands: Tensor) -> None:
    check_alike(*operands)
    if not operands[0].dtype.is_float:
        raise Error(f"takes floating-point operands, but got {spell(operands[0].node.shape)}")


@rule("chlo.erf_inv chlo.erfc chlo.bessel_i1e chlo.lgamma chlo.digamma", 1)
@rule("chlo.zeta chlo.polygamma", 2)
def special_function(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    check_floats(*operands)
    return special.widened(getattr(special, op.name.removeprefix("chlo.")), *operands)


@rule("chlo.atan", 1)
def atan(scope: Scope, op: Operation, x: Tensor) -> Made:
    if not x.dtype.is_complex:
        check_floats(x)
        return x.op("atan2", 1)
    turned = (-x.op("imag")).op("complex", x.op("real")).op("atanh")  # atan(z) = -i atanh(i z)
    return turned.op("imag").op("complex", -turned.op("real"))


@rule("chlo.conj", 1)
def conjugate(scope: Scope, op: Operation, x: Tensor) -> Made:
    return x.conjugate()


@rule("chlo.square", 1)
def square(scope: Scope, op: Operation, x: Tensor) -> Made:
    if not x.dtype.is_complex:
        return x * x
    # Factored, the real part neither cancels nor overflows early; only a sum that overflows times zero is left.
    a, b = x.op("real"), x.op("imag")
    real = (a.op("is-finite") & abs(a).equal(abs(b))).select(0, (a - b) * (a + b))
    return real.op("complex", a * b * 2)


@rule("chlo.is_inf chlo.is_pos_inf chlo.is_neg_inf", 1)
def is_infinite(scope: Scope, op: Operation, x: Tensor) -> Made:
    check_floats(x)
    x = x.convert(F32) if x.dtype.bits <= 8 else x  # some of those types have no infinity to compare with
    return (abs(x) if op.name == "chlo.is_inf" else x).equal(-math.inf if "neg" in op.name else math.inf)


@rule("chlo.next_after", 2)
def next_after(scope: Scope, op: Operation, x: Tensor, towards: Tensor) -> Made:
    check_floats(x, towards)
    bits, sign = x.bitcast(unsigned(x.dtype.bits)), 0 if x.dtype.is_unsigned_float else 1 << x.dtype.bits - 1
    moved = ((x < towards) ^ (x < 0)).select(bits + 1, bits - 1)  # the bits of a magnitude count upwards
    moved = x.equal(0).select(towards.bitcast(bits.dtype) & sign | 1, moved)
    if x.dtype.name.endswith("fnuz"):  # what would be -0.0 is its NaN
        moved = moved.equal(sign).select(0, moved)
    stays = x.equal(towards).select(towards, x + towards)  # the sum is for a NaN
    return ((x < towards) | (x > towards)).select(moved.bitcast(x.dtype), stays)


@rule("chlo.constant_like", 1)
def constant_like(scope: Scope, op: Operation, x: Tensor) -> Made:
    check_tensors(x)
    kind: type = float if x.dtype.is_float or x.dtype.is_complex else int if x.dtype.is_integer else bool
    value: float = op.attributes.of_type("value", kind, f"an element of {spell(x.node.shape)}")
    try:
        return constant(scope, x.dtype, value).spread(x.dims)
    except OverflowError:
        raise op.attributes.wrong("value", f"an element of {spell(x.node.shape)}") from None


@rule(" ".join(f"chlo.broadcast_{name}" for name in f"{_BINARY} compare next_after polygamma zeta".split()), 2)
@rule("chlo.broadcast_select", 3)
def broadcasting(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    """An operand of lower rank goes on the last axes, unless `broadcast_dimensions` says where."""
    dims, name = list(op.results[0].shape.dims), op.name.removeprefix("chlo.broadcast_")
    placements = []
    for x in operands:
        last = tuple(range(len(dims) - x.rank, len(dims)))
        placed = op.attributes.integers("broadcast_dimensions", last)
        placements.append(placed if 0 < x.rank < len(dims) else last)
    for axis in [axis for axis, size in enumerate(dims) if size == SYMBOLIC]:
        sizes = (size for x, axes in zip(operands, placements) for size, at in zip(x.dims, axes) if at == axis)
        dims[axis] = next((size for size in sizes if size != 1), 1)
    stretched = [broadcast(x, dims, axes) for x, axes in zip(operands, placements)]
    dialect = "stablehlo" if f"stablehlo.{name}" in RULES else "chlo"
    return scope.apply(op.as_op(f"{dialect}.{name}", op.attributes), stretched)
