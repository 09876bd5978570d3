"""Shape rules of the ops that make or use random numbers."""

from __future__ import annotations

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.dtypes import PRED, U64, unsigned
from fusewright.ir.graph.ops.checks import check_array, check_operand
from fusewright.ir.graph.ops.table import INTEGER, Attr, op
from fusewright.ir.graph.ops.traits import EFFECTFUL, STEPS
from fusewright.ir.graph.shapes import Shape

# All that is left of the ops with hidden state once they are defined: fresh bits from the operating system.
SEED = "rng-get-and-update-state"


@op(
    "rng-bit-generator",
    algorithm=Attr(codecs.one_of("rng_default", "rng_three_fry", "rng_philox"), "rng_default"),
)
def rng_bit_generator_shape(state: Shape, *, algorithm: str, declared: Shape) -> Shape:
    sizes = [(2,)] if algorithm == "rng_three_fry" else [(2,), (3,)]
    if state.dtype is not U64 or state.dims not in sizes:
        raise Error(f"needs its state to be {' or '.join(str(Shape(U64, dims)) for dims in sizes)}, but got {state}")
    bits = declared.elements[-1] if declared.elements else declared
    if not (bits.dtype.is_integer or bits.dtype.is_float) or bits.dtype.bits < 8:
        raise Error(f"gives integers or floats of 8 to 64 bits, but is declared as {declared}")
    return Shape.tuple_of((state, bits))


@op("rng", distribution=Attr(codecs.one_of("rng_uniform", "rng_normal")))
def rng_shape(a: Shape, b: Shape, *, distribution: str, declared: Shape) -> Shape:
    check_array(declared)
    dtype = declared.dtype
    for x in (a, b):
        check_operand("each operand", x, Shape(dtype))
    if not dtype.is_float and (distribution == "rng_normal" or not (dtype.is_integer or dtype is PRED)):
        raise Error(f"cannot draw {declared} from distribution={distribution}")
    return declared


@op(SEED, STEPS, EFFECTFUL, delta=INTEGER)
def rng_state_shape(*, delta: int) -> Shape:
    return Shape(U64, (2,))


@op("stochastic-convert")
def stochastic_convert_shape(x: Shape, random: Shape, *, declared: Shape) -> Shape:
    if not x.dtype.is_float or not declared.dtype.is_signed:
        raise Error(f"turns floats into signed integers, but got {x} and is declared as {declared}")
    check_operand("its random bits", random, Shape(unsigned(x.dtype.bits), x.dims))
    return Shape(declared.dtype, x.dims)
