"""Rules of the elementwise ops. Operands may be of any shapes that broadcast, so that a combiner can take arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fusewright.ir.graph.dtypes import BY_NUMPY, F32, F64
from fusewright.ir.graph.fused import fma64, sum_rounded_to_odd
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.elementwise import is_total_order
from fusewright.reference.graph import functions
from fusewright.reference.graph.numbers import convert, dtype_of, flush, make_complex, order_key, widen
from fusewright.reference.graph.rules import Machine, Value, rule

Function = Callable[..., np.ndarray]

# NumPy is exact for these in each of its own real types, so they need no wider one.
_RING: dict[str, Function] = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
_BITWISE: dict[str, Function] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
_EXACT = _RING | _BITWISE
_ORDERED: dict[str, Function] = {"maximum": np.maximum, "minimum": np.minimum}
_INEXACT: dict[str, Function] = _RING | {
    "exponential": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": functions.rsqrt,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}
_FLOAT: dict[str, Function] = _INEXACT | {
    "maximum": functions.maximum,
    "minimum": functions.minimum,
    "sign": functions.sign,
    "power": functions.power,
    "divide": np.divide,
    "remainder": np.fmod,
    "exponential-minus-one": np.expm1,
    "log-plus-one": np.log1p,
    "logistic": functions.logistic,
    "exp2": np.exp2,
    "log2": np.log2,
    "cbrt": np.cbrt,
    "atan2": np.arctan2,
    "erf": functions.erf,
    "floor": np.floor,
    "ceil": np.ceil,
    "round-nearest-afz": functions.round_half_away,
    "round-nearest-even": np.rint,
    "is-finite": np.isfinite,
}
_COMPLEX: dict[str, Function] = {
    **_INEXACT,
    **_ORDERED,
    "multiply": functions.complex_multiply,
    "sign": functions.complex_sign,
    "power": functions.complex_power,
    "divide": functions.complex_divide,
    "exponential-minus-one": functions.complex_expm1,
    "log-plus-one": functions.complex_log1p,
    "logistic": functions.complex_logistic,
    "exp2": functions.complex_exp2,
    "log2": functions.complex_log2,
    "cbrt": functions.complex_cbrt,
    "atan2": functions.complex_atan2,
}
_INTEGER: dict[str, Function] = {
    **_EXACT,
    **_ORDERED,
    "sign": np.sign,
    "divide": functions.integer_divide,
    "remainder": functions.integer_remainder,
    "power": functions.integer_power,
}
_NEEDS_WIDTH: dict[str, Function] = {
    "shift-left": functions.shift_left,
    "shift-right-logical": functions.shift_right_logical,
    "shift-right-arithmetic": functions.shift_right_arithmetic,
    "popcnt": functions.population_count,
    "count-leading-zeros": functions.leading_zeros,
    "mulhi": functions.multiply_high,
}
_DIRECTIONS: dict[str, Function] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


@rule(" ".join(_FLOAT | _INTEGER))
def arithmetic(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    return _compute(machine, instruction, instruction.opcode, *operands)


def _compute(machine: Machine, instruction: Instruction, opcode: str, *operands: np.ndarray) -> np.ndarray:
    """Work in the widest type, and round once."""
    dtype = instruction.operands[0].shape.dtype
    if opcode in _EXACT and not machine.ftz and (dtype in (F32, F64) or dtype.numpy.kind in "biu"):
        return _EXACT[opcode](*operands)
    function = (_FLOAT if dtype.is_float else _COMPLEX if dtype.is_complex else _INTEGER)[opcode]
    result = np.asarray(function(*[widen(flush(x, machine.ftz)) for x in operands]))
    return flush(convert(result, instruction.shape.dtype), machine.ftz)


@rule(" ".join(_NEEDS_WIDTH))
def on_bits(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    dtype = instruction.shape.dtype
    return _NEEDS_WIDTH[instruction.opcode](*map(widen, operands), dtype.bits).astype(dtype.numpy)


@rule("fma")
def fused_multiply_add(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    dtype = instruction.shape.dtype
    a, b, c = (widen(flush(x, machine.ftz)) for x in operands)
    total = fma64(a, b, c) if dtype is F64 else sum_rounded_to_odd(a * b, c)  # the product of narrower ones is exact
    return flush(convert(np.asarray(total), dtype), machine.ftz)


@rule("negate abs")
def change_sign(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    function = np.negative if instruction.opcode == "negate" else np.abs
    if dtype_of(x).is_float:
        return function(x)  # only the sign bit changes, even of a NaN
    return convert(np.asarray(function(widen(x))), instruction.shape.dtype)


@rule("clamp")
def clamp(machine: Machine, instruction: Instruction, low: np.ndarray, x: np.ndarray, high: np.ndarray) -> Value:
    return _compute(machine, instruction, "minimum", _compute(machine, instruction, "maximum", x, low), high)


@rule("compare")
def compare(machine: Machine, instruction: Instruction, x: np.ndarray, y: np.ndarray) -> Value:
    if is_total_order(instruction.attrs, instruction.operands[0].shape.dtype):
        x, y = order_key(x), order_key(y)
    elif x.itemsize < 4:
        x, y = widen(x), widen(y)
    return _DIRECTIONS[instruction.attrs["direction"]](flush(x, machine.ftz), flush(y, machine.ftz))


@rule("select")
def select(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    return np.where(*operands)


@rule("convert")
def convert_elements(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    dtype = instruction.shape.dtype
    return x if x.dtype == dtype.numpy else flush(convert(flush(x, machine.ftz), dtype), machine.ftz)


@rule("complex")
def join_parts(machine: Machine, instruction: Instruction, real: np.ndarray, imag: np.ndarray) -> Value:
    return make_complex(real, imag)


@rule("real")
def real_part(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return x.real if dtype_of(x).is_complex else x


@rule("imag")
def imaginary_part(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    return x.imag if dtype_of(x).is_complex else np.zeros_like(x)


@rule("reduce-precision")
def reduce_precision(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    """Round the mantissa to even. With fewer exponent bits, what is too large overflows and what is subnormal is 0."""
    exponent_bits, mantissa_bits = instruction.attrs["exponent_bits"], instruction.attrs["mantissa_bits"]
    own = BY_NUMPY[x.dtype].limits
    value = widen(x)
    if mantissa_bits < own.nmant:
        exponent = np.maximum(np.frexp(value)[1] - 1, own.minexp)
        scaled = np.ldexp(value, mantissa_bits - exponent)
        rounded = np.rint(scaled)
        if mantissa_bits == 0:  # the last bit that is kept, which a tie makes even, is then the exponent's
            rounded = np.where((np.abs(scaled) == 1.5) & ((exponent - own.minexp) % 2 == 1), np.sign(scaled), rounded)
        value = np.ldexp(rounded, exponent - mantissa_bits)
    if exponent_bits < own.nexp:
        bias = (1 << exponent_bits - 1) - 1
        value = np.where(np.abs(value) >= 2.0 ** (bias + 1), np.copysign(np.inf, value), value)
        value = np.where(np.abs(value) < 2.0 ** (1 - bias), np.copysign(0, value), value)
    if mantissa_bits == 0:  # a NaN needs a mantissa
        value = np.where(np.isnan(value), np.inf, value)
    return np.where(np.isnan(value), x, convert(np.asarray(value), instruction.shape.dtype))
