"""The loops that compute a stored instruction."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from fusewright.ir.definitions.sparse import is_csr_product
from fusewright.ir.graph.combiners import scan_axis
from fusewright.ir.graph.dtypes import F32, F64, PRED, S32, DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import UPDATES
from fusewright.ir.graph.queries import is_content_with_tf32
from fusewright.ir.indexing import ZERO, Index, Var, delinearize, linearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder, build_block
from fusewright.ir.kernel.cloning import inline
from fusewright.ir.kernel.combiners import identity, plain_combiner
from fusewright.ir.kernel.ir import Block, Buffer, Value
from fusewright.ir.kernel.library import long_floats
from fusewright.ir.kernel.pruning import prune
from fusewright.ir.kernel.scalar import Scalar
from fusewright.passes.fusion.stages import Stage
from fusewright.passes.lower import routines, sparse
from fusewright.passes.lower.combiners import lower_combiner, lower_comparator, lower_sum
from fusewright.passes.lower.elements import Elements, Position, index_vector_position, part_offsets, parts
from fusewright.passes.lower.elementwise import apply, literal, storage
from fusewright.passes.lower.progressions import start_as_index
from fusewright.passes.lower.tidying import tidy
from fusewright.passes.lower.underflow import Careful

# A running sum keeps what it has added since this many terms apart, so that its error does not grow with its length.
_SCAN_BLOCK = 256


def lower_stage(
    instruction: Instruction,
    outputs: Sequence[Buffer],
    buffers: Mapping[Instruction, Buffer],
    contractible: Collection[Instruction],
    careful: Mapping[Instruction, Careful],
    has_tf32: bool,
) -> Stage:
    elements = Elements(Builder(), buffers, contractible, careful)
    writer = _Writer(instruction, outputs, elements, instruction in contractible, has_tf32)
    _RULES.get(instruction.opcode, _elementwise)(writer, instruction)
    updated = instruction.operands if instruction.opcode in UPDATES else ()
    updates = {output: buffers[old] for output, old in zip(outputs, updated)}
    return Stage(instruction, prune(tidy(writer.builder.body), outputs), outputs, updates, writer.locals)


class _Writer:
    def __init__(
        self, instruction: Instruction, outputs: Sequence[Buffer], elements: Elements, contracts: bool, has_tf32: bool
    ) -> None:
        self.builder = elements.builder
        self.elements = elements
        self.outputs = outputs
        self.shapes = list(instruction.shape.leaves())
        self.dims = self.shapes[0].dims
        self.contracts, self.has_tf32 = contracts, has_tf32
        self.locals: list[Buffer] = []

    @contextmanager
    def over(self, dims: Sequence[int]) -> Iterator[list[Index]]:
        """A loop over every position in an array."""
        axes = [ir.axis(size) for size in dims]
        with self.along(axes):
            yield [axis.index for axis in axes]

    def along(self, axes: Sequence[Var]) -> AbstractContextManager[object]:
        long = [axis for axis in axes if axis.extent > 1]
        return self.builder.map(long) if long else nullcontext()

    def reduce(
        self,
        dims: Sequence[int],
        inits: Sequence[Value],
        combiner: Block,
        values_at: Callable[[list[Index]], Sequence[Value]],
    ) -> Sequence[Value]:
        axes = [ir.axis(size) for size in dims]
        position = [axis.index for axis in axes]
        long = [axis for axis in axes if axis.extent > 1]
        if not long:
            return inline(self.builder, combiner, [*inits, *values_at(position)])
        with self.builder.map(long) as loop:
            values = values_at(position)
            if not combiner.opcodes:
                return self.builder.reduce(loop, inits, values, combiner)
            return [
                self.builder.reduce(loop, [init], [value], plain_combiner(opcode, init.dtype))[0]
                for opcode, init, value in zip(combiner.opcodes, inits, values)
            ]

    def gather(self, operands: Sequence[Instruction], position: Sequence[Index] = ()) -> list[Value]:
        return [part for operand in operands for part in self.elements.at(operand, position)]

    def addresses(self, position: Sequence[Index]) -> list[tuple[Buffer, Index]]:
        offset = linearize(position, self.dims)
        pairs = zip(self.outputs, self.shapes)
        return [(output, index) for output, shape in pairs for index in part_offsets(offset, shape.dtype)]

    def store(self, position: Sequence[Index], values: Sequence[Value]) -> None:
        for (output, index), value in zip(self.addresses(position), values):
            self.builder.store(output, index, value)


def _elementwise(writer: _Writer, op: Instruction) -> None:
    with writer.over(writer.dims) as position:
        writer.store(position, writer.elements.compute(op, position))


def _concatenate(writer: _Writer, op: Instruction) -> None:
    (axis,) = op.attrs["dimensions"]
    with writer.over(writer.dims[:axis]) as outer:
        start = 0
        for part in op.operands:
            with writer.over(part.shape.dims[axis:]) as (along, *inner):
                writer.store([*outer, along + start, *inner], writer.elements.at(part, [*outer, along, *inner]))
            start += part.shape.dims[axis]


def _interleave(rank: int, *groups: tuple[Sequence[int], Sequence[Index]], rest: Sequence[Index] = ()) -> list[Index]:
    """A position that has the groups' indices at their axes, and the rest in order at the others."""
    given = {axis: index for axes, indices in groups for axis, index in zip(axes, indices)}
    others = iter(rest)
    return [given[axis] if axis in given else next(others) for axis in range(rank)]


def _reduce(writer: _Writer, op: Instruction) -> None:
    count = len(writer.outputs)
    arrays, source = op.operands[:count], op.operands[0].shape
    reduced = sorted(op.attrs["dimensions"])
    with writer.over(writer.dims) as position:
        totals = writer.reduce(
            [source.dims[axis] for axis in reduced],
            writer.gather(op.operands[count:]),
            lower_combiner(op.attrs["to_apply"]),
            lambda inner: writer.gather(arrays, _interleave(source.rank, (reduced, inner), rest=position)),
        )
        writer.store(position, totals)


def _reduce_window(writer: _Writer, op: Instruction) -> None:
    count = len(writer.outputs)
    arrays, window = op.operands[:count], op.attrs["window"]
    inits, combiner = writer.gather(op.operands[count:]), lower_combiner(op.attrs["to_apply"])
    if scan := scan_axis(op):
        _scan(writer, arrays, inits, combiner, *scan)
        return
    with writer.over(writer.dims) as position:

        def values_at(taps: list[Index]) -> list[Value]:
            source = [index * dim.stride + tap * dim.window_dilation for index, tap, dim in zip(position, taps, window)]
            return writer.gather(arrays, source)

        writer.store(position, writer.reduce([dim.size for dim in window], inits, combiner, values_at))


def _scan(
    writer: _Writer, arrays: Sequence[Instruction], inits: Sequence[Value], combiner: Block, axis: int, backwards: bool
) -> None:
    builder, length = writer.builder, writer.dims[axis]

    def combine(earlier: Sequence[Value], later: Sequence[Value]) -> list[Value]:
        return inline(builder, combiner, [*later, *earlier] if backwards else [*earlier, *later])

    def run(outer: list[Index], first: Index, steps: int, start: Sequence[Value], base: Sequence[Value]) -> list[Value]:
        with builder.loop(ir.axis(steps), start, limit=length - first) as loop:
            step = first + loop.axis.index
            position = [*outer[:axis], length - 1 - step if backwards else step, *outer[axis:]]
            totals = combine([carry.current for carry in loop.carries], writer.gather(arrays, position))
            writer.store(position, combine(base, totals) if base else totals)
            for carry, total in zip(loop.carries, totals):
                carry.next = total
        return [carry.result for carry in loop.carries]

    with writer.over([*writer.dims[:axis], *writer.dims[axis + 1 :]]) as outer:
        is_sum = set(combiner.opcodes) == {"add"} and all(init.dtype.is_float for init in inits)
        if length <= _SCAN_BLOCK or not is_sum:
            run(outer, ZERO, length, inits, ())
            return
        zeros = [identity("add", init.dtype) for init in inits]
        with builder.loop(ir.axis(-(-length // _SCAN_BLOCK)), [*inits, *zeros]) as blocks:
            bases, rests = blocks.carries[: len(inits)], blocks.carries[len(inits) :]
            first = blocks.axis.index * _SCAN_BLOCK
            sums = run(outer, first, _SCAN_BLOCK, [rest.current for rest in rests], [base.current for base in bases])
            for base, rest, recent in zip(bases, rests, sums):
                total, lost = long_floats.exact_sum(Scalar(builder, base.current), Scalar(builder, recent))
                # What rounding lost starts the next block. Beside an infinity that is NaN, and counts as nothing.
                base.next, rest.next = total.value, (abs(lost) > 0).select(lost, -0.0).value


def _sum_of_products(
    writer: _Writer,
    op: Instruction,
    dims: Sequence[int],
    positions: Callable[[list[Index]], Sequence[Sequence[Index]]],
) -> Sequence[Value]:
    dtype = op.shape.dtype

    def factor(x: Instruction, position: Sequence[Index]) -> tuple[Value, ...]:
        element, own = writer.elements.at(x, position), x.shape.dtype
        return element if own is dtype else apply(writer.builder, "convert", {}, [own], dtype, [element])

    def product(inner: list[Index]) -> Sequence[Value]:
        factors = [factor(x, position) for x, position in zip(op.operands, positions(inner))]
        contracts = writer.contracts and bool(dims) and dtype in (F32, F64)
        if contracts and writer.has_tf32 and dtype is F32 and is_content_with_tf32(op):
            return [writer.builder.op("multiply", F32, *factors[0], *factors[1], detail=ir.ROUGH)]
        return apply(writer.builder, "multiply", {}, [dtype, dtype], dtype, factors, contracts)

    if not dims:
        return product([])
    return writer.reduce(dims, literal(dtype, np.zeros((), dtype.numpy)), lower_sum(dtype), product)


def _dot(writer: _Writer, op: Instruction) -> None:
    from fusewright.matmul import non_contracting_dims  # not by `defer`, whose stand-in users would get

    batch, summed = ([op.attrs[f"{side}_{role}_dims"] for side in ("lhs", "rhs")] for role in ("batch", "contracting"))
    free = [non_contracting_dims(x.shape, *groups) for x, *groups in zip(op.operands, batch, summed)]
    with writer.over(writer.dims) as position:
        own = position[len(batch[0]) :], position[len(batch[0]) + len(free[0]) :]

        def positions(inner: list[Index]) -> list[list[Index]]:
            return [
                _interleave(x.shape.rank, (batch[n], position), (summed[n], inner), (free[n], own[n]))
                for n, x in enumerate(op.operands)
            ]

        depth = [op.operands[0].shape.dims[axis] for axis in summed[0]]
        writer.store(position, _sum_of_products(writer, op, depth, positions))


def _convolution(writer: _Writer, op: Instruction) -> None:
    labels, window, in_panels = op.attrs["dim_labels"], op.attrs["window"], op.attrs["in_panels"]
    kernel = op.operands[1].shape.dims[in_panels:]
    features_in, features_out = kernel[labels.kernel_input], writer.dims[labels.output_feature]
    summed = sorted([labels.kernel_input, *labels.kernel_spatial])
    with writer.over(writer.dims) as position:
        feature = position[labels.output_feature]
        feature_group = feature // (features_out // op.attrs["feature_group_count"])
        batch_group = feature // (features_out // op.attrs["batch_group_count"])
        batch = batch_group * writer.dims[labels.output_batch] + position[labels.output_batch]

        def positions(inner: list[Index]) -> tuple[list[Index], list[Index]]:
            panel, column = delinearize(feature, [features_out, kernel[labels.kernel_output]])
            weight = _interleave(len(kernel), (summed, inner), rest=[column])
            source = {labels.input_batch: batch}
            source[labels.input_feature] = feature_group * features_in + weight[labels.kernel_input]
            spatial = zip(window, labels.input_spatial, labels.kernel_spatial, labels.output_spatial)
            for dim, axis, kernel_axis, output_axis in spatial:
                tap = dim.size - 1 - weight[kernel_axis] if dim.reversed else weight[kernel_axis]
                source[axis] = position[output_axis] * dim.stride + tap * dim.window_dilation
            return [source[axis] for axis in range(len(kernel))], [panel, *weight] if in_panels else weight

        writer.store(position, _sum_of_products(writer, op, [kernel[axis] for axis in summed], positions))


def _dynamic_update_slice(writer: _Writer, op: Instruction) -> None:
    _, update, *starts = op.operands
    elements = writer.elements
    corner = [
        elements.clamp(elements.at(start), start.shape.dtype, whole - size)
        for start, whole, size in zip(starts, writer.dims, update.shape.dims)
    ]
    with writer.over(update.shape.dims) as position:
        writer.store([index + start for index, start in zip(position, corner)], elements.at(update, position))


def _scatter(writer: _Writer, op: Instruction) -> None:
    attrs, builder, elements = op.attrs, writer.builder, writer.elements
    arrays, (indices, *updates) = op.operands[: len(writer.outputs)], op.operands[len(writer.outputs) :]
    dims, window_axes, vector_axis = updates[0].shape.dims, attrs["update_window_dims"], attrs["index_vector_dim"]
    combiner, axes = lower_combiner(attrs["to_apply"]), [ir.axis(size) for size in dims]
    position, started = [axis.index for axis in axes], attrs["scatter_dims_to_operand_dims"]
    batch = [index for axis, index in enumerate(position) if axis not in window_axes]
    dropped = (*attrs["inserted_window_dims"], *attrs["input_batching_dims"])
    target = _interleave(len(writer.dims), (dropped, [ZERO] * len(dropped)), rest=[position[n] for n in window_axes])
    for axis, paired in zip(attrs["input_batching_dims"], attrs["scatter_indices_batching_dims"]):
        target[axis] = batch[paired - (paired > vector_axis)]
    places = [index_vector_position(batch, indices, vector_axis, n) for n in range(len(started))]
    if attrs["unique_indices"] and (grid := _grid(elements.apart(), op, target, places, axes)):
        with writer.along(axes):
            old, new = writer.gather(arrays, grid), writer.gather(updates, position)
            writer.store(grid, inline(builder, combiner, [*old, *new]))
        return
    # `x.at[:, i]` goes row by row: rows never meet, and a column's elements lie far apart.
    leading = {var for index in target[: min(started, default=0)] for var in index.vars}
    rows = [axes[n] for n in window_axes if axes[n] in leading]
    with writer.along([*rows, *(axis for n, axis in enumerate(axes) if n not in window_axes)]):
        inside: Value = ir.const(PRED, True)
        starts = []
        for axis, place in zip(started, places):
            largest = writer.dims[axis] - 1 - target[axis].hi
            start = elements.integer(elements.at(indices, place), indices.shape.dtype, largest)
            for low, high in ((ir.const(start.dtype, 0), start), (start, ir.const(start.dtype, largest))):
                inside = builder.op("and", PRED, inside, builder.op("less_equal", PRED, low, high))
            starts.append((axis, start, largest))
        with builder.when(inside), writer.along([axes[n] for n in window_axes if axes[n] not in rows]):
            for axis, start, largest in starts:
                target[axis] += builder.bind(start, 0, largest)
            outputs, offsets = zip(*writer.addresses(target))
            builder.accumulate(outputs, offsets, writer.gather(updates, position), combiner)


def _grid(
    elements: Elements, scatter: Instruction, offsets: list[Index], places: list[Position], axes: list[Var]
) -> list[Index] | None:
    """Where an update goes, if its position alone says so, it stays inside the array, and no other goes there."""
    indices, target = scatter.operands[len(scatter.operands) // 2], list(offsets)
    for axis, place in zip(scatter.attrs["scatter_dims_to_operand_dims"], places):
        if (start := start_as_index(elements.at(indices, place)[0], indices.shape.dtype)) is None:
            return None
        target[axis] += start
    is_inside = all(index.lo >= 0 and index.hi < size for index, size in zip(target, scatter.operands[0].shape.dims))
    told_apart = {var for index in target if index.is_linear and len(index.vars) == 1 for var in index.vars}
    return target if is_inside and all(axis in told_apart or axis.extent == 1 for axis in axes) else None


def _sort_rows(
    writer: _Writer, axis: int, length: int, comparator: Block, row_at: Callable[[list[Index]], Sequence[Value]]
) -> None:
    builder = writer.builder
    dtypes = [storage(shape.dtype) for shape in writer.shapes for _ in range(parts(shape.dtype))]
    writer.locals = row = [Buffer(dtype, length) for dtype in dtypes]
    with writer.over([*writer.dims[:axis], *writer.dims[axis + 1 :]]) as outer:
        with writer.over([length]) as (index,):
            for buffer, value in zip(row, row_at([*outer[:axis], index, *outer[axis:]])):
                builder.store(buffer, index, value)
        if length > 1:
            builder.sort(row, comparator, keep=writer.dims[axis])
        with writer.over([writer.dims[axis]]) as (index,):
            writer.store([*outer[:axis], index, *outer[axis:]], [builder.load(buffer, index) for buffer in row])


def _sort(writer: _Writer, op: Instruction) -> None:
    (axis,) = op.attrs["dimensions"]
    comparator = lower_comparator(op.attrs["to_apply"])
    _sort_rows(writer, axis, writer.dims[axis], comparator, lambda position: writer.gather(op.operands, position))


def _top_k(writer: _Writer, op: Instruction) -> None:
    (x,) = op.operands
    dtype: DType = x.shape.dtype
    order = {"direction": "GT" if op.attrs["largest"] else "LT", "type": "TOTALORDER" if dtype.is_float else None}
    comparator = build_block(
        [storage(dtype), S32] * 2, lambda b, p: apply(b, "compare", order, [dtype, dtype], PRED, [p[:1], p[2:3]])
    )

    def row_at(position: list[Index]) -> list[Value]:
        return [*writer.elements.at(x, position), writer.builder.index_value(position[-1], S32)]

    _sort_rows(writer, x.shape.rank - 1, x.shape.dims[-1], comparator, row_at)


def _custom_call(writer: _Writer, op: Instruction) -> None:
    if is_csr_product(op):
        sparse.write_csr_product(op, writer.elements, writer.over, writer.store, writer.contracts)
    else:
        writer.locals = routines.write_routine(op, writer.elements, writer.outputs, writer.over)


_RULES: dict[str, Callable[[_Writer, Instruction], None]] = {
    "concatenate": _concatenate,
    "custom-call": _custom_call,
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "dot": _dot,
    "convolution": _convolution,
    "dynamic-update-slice": _dynamic_update_slice,
    "scatter": _scatter,
    "sort": _sort,
    "topk": _top_k,
}
