"""`rng` from one seed for each run. A key is handed down through calls, branches and trips, and changed at each step.

So each draw differs from every other in a run. The seed comes from the operating system, and no state is kept that
threads could race for, or that a fork or the cache could copy.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

from fusewright.errors import Error
from fusewright.ir.graph.dtypes import F32, F64, U32, U64, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.random import SEED
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, Tensor, constant, tensors

OPCODES = frozenset({"rng", SEED})

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # odd, so that multiplying loses no bits
_KEY = Shape(U64)


def first_key(composer: Composer, parameter_number: int | None, seed: int | None) -> Tensor:
    if parameter_number is not None:
        return Tensor(composer, composer.add("parameter", shape=_KEY, number=parameter_number))
    if seed is not None:
        return constant(composer, U64, seed)
    return Tensor(composer, composer.add(SEED, delta=0)).slice(0, 0, 1).reshape()


def derive(key: Tensor, number: int) -> Tensor:
    spread = (key + (number + 1)) * _GOLDEN_RATIO
    return (spread ^ spread >> 32) * _GOLDEN_RATIO


def with_key(composer: Composer, op: Instruction, key: Tensor, keyed: Collection[Computation]) -> Instruction:
    """An op that draws, or that calls one of the `keyed` computations, which do."""

    def call(function: Computation, arguments: Sequence[Instruction], key: Tensor) -> Instruction:
        assert isinstance(key.maker, Composer)
        return key.maker.add("call", *arguments, *([key.node] if function in keyed else []), to_apply=function)

    def on_pair(function: Computation, number: int, passes_key_on: bool = False) -> Computation:
        def write(inner: Composer, pair: Instruction) -> Instruction:
            value, key = inner.elements(pair)
            result = call(function, [value], derive(Tensor(inner, key), number))
            return inner.add("tuple", result, derive(Tensor(inner, key), 0).node) if passes_key_on else result

        return composer.function([Shape.tuple_of([function.parameters[0].shape, _KEY])], write)

    def scan_step(inner: Composer, *parameters: Instruction) -> list[Instruction]:
        key = Tensor(inner, parameters[-1])
        result = call(op.attrs["to_apply"], parameters[:-1], derive(key, 1))
        return [*(inner.elements(result) if result.shape.is_tuple else [result]), derive(key, 0).node]

    match op.opcode:
        case "rng":
            result = _draw(op, key).node
        case "rng-get-and-update-state":
            result = _state(key).node
        case "call" | "fusion":
            result = call(next(op.called()), op.operands, key)
        case "while":
            parts = {"condition": on_pair(op.attrs["condition"], 1), "body": on_pair(op.attrs["body"], 2, True)}
            result = composer.make("while", composer.add("tuple", *op.operands, key.node), shape=None, **parts)[0]
        case "conditional":
            pairs = [composer.add("tuple", operand, key.node) for operand in op.operands[1:]]
            branches = tuple(on_pair(branch, 0) for branch in op.called())
            result = composer.add("conditional", op.operands[0], *pairs, branch_computations=branches)
        case "scan":
            step = composer.function((parameter.shape for parameter in op.attrs["to_apply"].parameters), scan_step)
            attrs = {**op.attrs, "to_apply": step, "num_carries": op.attrs["num_carries"] + 1}
            *results, _ = composer.make("scan", *op.operands, key.node, **attrs)
            result = composer.add("tuple", *results) if op.shape.is_tuple else results[0]
        case _:
            raise Error(f"rng is not supported inside the computation of a {op.opcode}")
    return composer.add("copy", result, shape=op.shape)


def _state(key: Tensor) -> Tensor:
    return key.reshape(1).join(0, derive(key, 0).reshape(1))


def _bits(key: Tensor, dtype: DType, dims: Sequence[int]) -> Tensor:
    state = _state(key).node
    shape = Shape.tuple_of([state.shape, Shape(dtype, dims)])
    return Tensor(key.maker, key.maker.make("rng-bit-generator", state, shape=shape, algorithm="rng_philox")[1])


def _fractions(key: Tensor, dtype: DType, dims: Sequence[int]) -> Tensor:
    """Uniform on [0, 1)."""
    word, digits = (U64, 53) if dtype is F64 else (U32, 24)
    return (_bits(key, word, dims) >> word.bits - digits).convert(dtype) * 2.0**-digits


def _draw(op: Instruction, key: Tensor) -> Tensor:
    dtype, dims = op.shape.dtype, op.shape.dims
    working = U64 if not dtype.is_float else F64 if dtype is F64 else F32
    a, b = (x.convert(working) for x in tensors(key.maker, op.operands))
    if not dtype.is_float:
        return (a + _bits(key, U64, dims).op("mulhi", b - a)).convert(dtype)
    fraction = _fractions(key, working, dims)
    if op.attrs["distribution"] == "rng_normal":  # by Box and Muller's transform
        angle = _fractions(derive(key, 1), working, dims) * (2 * math.pi)
        return (((1 - fraction).op("log") * -2).op("sqrt") * angle.op("cosine") * b + a).convert(dtype)
    rounded = (a * (1 - fraction) + b * fraction).convert(dtype).convert(working)
    return ((rounded >= a) & (rounded < b)).select(rounded, a).convert(dtype)
