"""An instruction's element at a position, for every op that can be computed where it is read."""

from __future__ import annotations

from collections.abc import Callable, Collection, Generator, Mapping, Sequence

import numpy as np

from fusewright.errors import Error
from fusewright.ir.graph.dtypes import PRED, S32, S64, U32, DType
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import result_list
from fusewright.ir.indexing import ZERO, Index, delinearize, linearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder, build_block
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.ir import Block, Buffer, Value
from fusewright.passes.lower.elementwise import Element, apply, literal, storage
from fusewright.passes.lower.progressions import as_index, start_as_index
from fusewright.passes.lower.underflow import Careful

_MOST_LITERALS = 16  # more than any vector of start indices

Position = tuple[Index, ...]
# A rule yields the elements that it needs and is sent their values, so that a deep graph needs no deep stack.
Request = tuple[Instruction, Position]
Steps = Generator[Request, Element, Element]


def parts(dtype: DType) -> int:
    """How many scalars make an element. Those of a complex number lie side by side in memory."""
    return 2 if dtype.is_complex else 1


def gives_literals(value: Instruction, buffers: Mapping[Instruction, Buffer]) -> bool:
    """Where a position is known. Weights never do, so that layers which differ only in those are lowered once."""
    return value.opcode == "constant" and (value.shape.size <= _MOST_LITERALS or value not in buffers)


class Elements:
    def __init__(
        self,
        builder: Builder,
        buffers: Mapping[Instruction, Buffer],
        contractible: Collection[Instruction] = (),
        careful: Mapping[Instruction, Careful] | None = None,
    ) -> None:
        self.builder = builder
        self._buffers = buffers
        self._contractible = contractible
        self._careful = careful or {}
        self._known: dict[Request, Element] = {}
        self._given: dict[Instruction, Element] = {}

    def apart(self) -> Elements:
        """For looking at elements without writing them into the kernel."""
        return Elements(Builder(), self._buffers)

    def define(self, instruction: Instruction, element: Element) -> None:
        """Whatever the position."""
        self._given[instruction] = element

    def at(self, instruction: Instruction, position: Sequence[Index] = ()) -> Element:
        """Load or compute an element. Outside the array it is any value, and no memory outside is touched."""
        return self._finish(_fetch(instruction, tuple(position)))

    def compute(self, instruction: Instruction, position: Sequence[Index]) -> Element:
        """The element of a stored instruction, from its operands."""
        return self._finish(self._rule(instruction, tuple(position), is_stored=True))

    def _finish(self, steps: Steps) -> Element:
        stack: list[tuple[Steps, Request | None]] = [(steps, None)]
        element: Element | None = None
        while True:
            try:
                wanted = next(stack[-1][0]) if element is None else stack[-1][0].send(element)
            except StopIteration as done:
                result: Element = done.value
                if (key := stack.pop()[1]) is None:
                    return result
                element = self._known[key] = result
                continue
            element = self._at_hand(*wanted)
            if element is None:
                stack.append((self._rule(*wanted), wanted))

    def _at_hand(self, instruction: Instruction, position: Position) -> Element | None:
        known = self._known.get((instruction, position)) or self._given.get(instruction)
        if known and all(map(self.builder.is_visible, known)):
            return known
        dtype = instruction.shape.dtype
        if gives_literals(instruction, self._buffers) and not any(index.terms for index in position):
            value = instruction.attrs["value"]
            at = tuple(index.const % size for index, size in zip(position, value.shape))
            return literal(dtype, np.asarray(value[(*at, ...)]))
        if buffer := self._buffers.get(instruction):
            offset = linearize(position, instruction.shape.dims)
            return tuple(self.builder.load(buffer, index, guarded=True) for index in part_offsets(offset, dtype))
        return None

    def _rule(self, instruction: Instruction, position: Position, is_stored: bool = False) -> Steps:
        rule = _RULES.get(instruction.opcode)
        if rule is None and instruction.opcode not in POINTWISE:
            cause = "is not supported inside a combiner or comparator" if not self._buffers else "is not supported"
            raise Error(f"{instruction.opcode} '{instruction.name}' {cause}", instruction.place)
        return rule(self, instruction, position) if rule else self._elementwise(instruction, position, is_stored)

    def _elementwise(self, instruction: Instruction, position: Position, is_stored: bool) -> Steps:
        operands = []
        for operand in instruction.operands:
            operands.append((yield operand, position))
        contracts = instruction in self._contractible and not is_stored
        if instruction in self._careful and not contracts:
            return self._careful[instruction].write(self.builder, instruction.shape.dtype, operands)
        element = apply(
            self.builder,
            instruction.opcode,
            instruction.attrs,
            [operand.shape.dtype for operand in instruction.operands],
            instruction.shape.dtype,
            operands,
            contracts,
        )
        # One value of 64 bits would halve the lanes of its whole loop.
        is_narrowed = instruction.opcode == "convert" and operands[0][0].dtype.bits == 64
        if is_narrowed and instruction.shape.dtype in (S32, U32) and (index := as_index(element[0], depth=10)):
            return (self.builder.index_value(index, instruction.shape.dtype),)
        return element

    def choose(self, condition: Value, on_true: Element, on_false: Element, detail: str | None = None) -> Element:
        pairs = zip(on_true, on_false)
        return tuple(self.builder.op("select", a.dtype, condition, a, b, detail=detail) for a, b in pairs)

    def integer(self, element: Element, dtype: DType, largest: int) -> Value:
        """A start index as a signed integer that can hold `largest` + 1. Huge ones stay beyond `largest`."""
        wide = S32 if largest < 2**31 - 1 and dtype.bits <= 32 else S64
        if not dtype.is_signed and dtype.bits == wide.bits:
            element = (self.builder.op("minimum", dtype, element[0], ir.const(dtype, largest + 1)),)
        return element[0] if dtype is wide else apply(self.builder, "convert", {}, [dtype], wide, [element])[0]

    def clamp(self, start: Element, dtype: DType, largest: int) -> Index:
        if (index := start_as_index(start[0], dtype)) and index.lo >= 0 and index.hi <= largest:
            return index
        value = self.integer(start, dtype, largest)
        for opcode, bound in (("maximum", 0), ("minimum", largest)):
            value = self.builder.op(opcode, value.dtype, value, ir.const(value.dtype, bound))
        return self.builder.bind(value, 0, largest)


def part_offsets(offset: Index, dtype: DType) -> list[Index]:
    return [offset * 2, offset * 2 + 1] if dtype.is_complex else [offset]


def scalar_function(computation: Computation, order: Sequence[int] | None = None) -> Block:
    """A combiner or comparator, which takes the computation's parameters in the given order."""
    parameters = [computation.parameters[n] for n in order] if order else computation.parameters

    def write(builder: Builder, params: tuple[Value, ...]) -> list[Value]:
        elements = Elements(builder, {})
        values = iter(params)
        for parameter in parameters:
            elements.define(parameter, tuple(next(values) for _ in range(parts(parameter.shape.dtype))))
        return [part for result in result_list(computation) for part in elements.at(result)]

    dtypes = [parameter.shape.dtype for parameter in parameters]
    return build_block([storage(dtype) for dtype in dtypes for _ in range(parts(dtype))], write)


def index_vector_position(batch: Sequence[Index], indices: Instruction, vector_axis: int, n: int) -> Position:
    """Where a gather or scatter finds part `n` of a start."""
    if vector_axis == indices.shape.rank:
        return tuple(batch)
    return (*batch[:vector_axis], ZERO + n, *batch[vector_axis:])


def _fetch(instruction: Instruction, position: Position) -> Steps:
    return (yield instruction, position)


def _broadcast(_: Elements, op: Instruction, position: Position) -> Steps:
    (x,) = op.operands
    return (
        yield x, tuple(position[axis] if size > 1 else ZERO for axis, size in zip(op.attrs["dimensions"], x.shape.dims))
    )


def _reshape(_: Elements, op: Instruction, position: Position) -> Steps:
    (x,) = op.operands
    long = [(index, size) for index, size in zip(position, op.shape.dims) if size > 1]
    if [size for _, size in long] == [size for size in x.shape.dims if size > 1]:
        kept = iter(long)
        return (yield x, tuple(next(kept)[0] if size > 1 else ZERO for size in x.shape.dims))
    return (yield x, delinearize(linearize(position, op.shape.dims), x.shape.dims))


def _transpose(_: Elements, op: Instruction, position: Position) -> Steps:
    source = dict(zip(op.attrs["dimensions"], position))
    return (yield op.operands[0], tuple(source[axis] for axis in range(len(position))))


def _slice(_: Elements, op: Instruction, position: Position) -> Steps:
    return (
        yield op.operands[0], tuple(index * dim.stride + dim.start for index, dim in zip(position, op.attrs["slice"]))
    )


def _reverse(_: Elements, op: Instruction, position: Position) -> Steps:
    flipped = list(position)
    for axis in op.attrs["dimensions"]:
        flipped[axis] = op.shape.dims[axis] - 1 - position[axis]
    return (yield op.operands[0], tuple(flipped))


def _iota(elements: Elements, op: Instruction, position: Position) -> Steps:
    yield from ()
    axis, dtype = op.attrs["iota_dimension"], op.shape.dtype
    counter = S32 if op.shape.dims[axis] < 2**31 else S64
    if dtype.is_integer and dtype.bits >= 8:
        counter = dtype
    number = (elements.builder.index_value(position[axis], counter),)
    return number if counter is dtype else apply(elements.builder, "convert", {}, [counter], dtype, [number])


def _pad(elements: Elements, op: Instruction, position: Position) -> Steps:
    x, filler = op.operands
    builder = elements.builder
    inside: Value = ir.const(PRED, True)
    source = []
    for index, size, (low, _, interior) in zip(position, x.shape.dims, op.attrs["padding"]):
        spread, step = index - low, interior + 1
        inside = builder.op("and", PRED, inside, builder.within(spread, (size - 1) * step + 1))
        inside = builder.op("and", PRED, inside, builder.within(spread % step, 1))
        source.append(spread // step)
    if isinstance(inside, ir.Const):
        return (yield (x, tuple(source)) if inside.bits else (filler, ()))
    element, fill = (yield x, tuple(source)), (yield filler, ())
    is_in_pad = all(index.lo >= 0 and index.hi < size for index, size in zip(position, op.shape.dims))
    is_plain = is_in_pad and isinstance(element[0], ir.Load) and all(isinstance(part, ir.Const) for part in fill)
    return elements.choose(inside, element, fill, ir.PADDING if is_plain and fill[0].dtype is not PRED else None)


def _concatenate(elements: Elements, op: Instruction, position: Position) -> Steps:
    """The parts are halved at each choice, so that few are made where a branch goes round the other half."""
    (axis,) = op.attrs["dimensions"]

    def among(parts: Sequence[Instruction], index: Index) -> Steps:
        if len(parts) == 1:
            own = index if parts[0].shape.dims[axis] > 1 else ZERO
            return (yield parts[0], (*position[:axis], own, *position[axis + 1 :]))
        earlier, later = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        border, rest = (sum(part.shape.dims[axis] for part in half) for half in (earlier, later))
        if index.hi < border:
            return (yield from among(earlier, index))
        if index.lo >= border:
            return (yield from among(later, index - border))
        before, after = (yield from among(earlier, index)), (yield from among(later, index - border))
        return elements.choose(elements.builder.within(index - border, rest), after, before)

    return among(op.operands, position[axis])


def _dynamic_slice(elements: Elements, op: Instruction, position: Position) -> Steps:
    x, *starts = op.operands
    source = []
    for index, start, size, whole in zip(position, starts, op.shape.dims, x.shape.dims):
        source.append(index + elements.clamp((yield start, ()), start.shape.dtype, whole - size))
    return (yield x, tuple(source))


def _gather(elements: Elements, op: Instruction, position: Position) -> Steps:
    x, indices = op.operands
    attrs = op.attrs
    vector_axis = attrs["index_vector_dim"]
    batch = [index for axis, index in enumerate(position) if axis not in attrs["offset_dims"]]
    offsets = (position[axis] for axis in attrs["offset_dims"])
    dropped = (*attrs["collapsed_slice_dims"], *attrs["operand_batching_dims"])
    source = [ZERO if axis in dropped else next(offsets) for axis in range(x.shape.rank)]
    for axis, paired in zip(attrs["operand_batching_dims"], attrs["start_indices_batching_dims"]):
        source[axis] = batch[paired - (paired > vector_axis)]
    for n, axis in enumerate(attrs["start_index_map"]):
        largest = x.shape.dims[axis] - max(attrs["slice_sizes"][axis], 1)
        where = index_vector_position(batch, indices, vector_axis, n)
        source[axis] += elements.clamp((yield indices, where), indices.shape.dtype, largest)
    return (yield x, tuple(source))


def _map(elements: Elements, op: Instruction, position: Position) -> Steps:
    args: list[Value] = []
    for operand in op.operands:
        args += yield operand, position
    return tuple(inline(elements.builder, scalar_function(op.attrs["to_apply"]), args))


_RULES: dict[str, Callable[[Elements, Instruction, Position], Steps]] = {
    "broadcast": _broadcast,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "reverse": _reverse,
    "iota": _iota,
    "pad": _pad,
    "concatenate": _concatenate,
    "dynamic-slice": _dynamic_slice,
    "gather": _gather,
    "map": _map,
}
