"""Takes the long rows of a product a block at a time, if they are only ever reduced. Attention's scores are such rows.

The product and all that is made of it element by element are a *stream*, and its reductions and the dots that sum over
it are its *totals*. Each total becomes the state of a loop over blocks, which computes just that block of the stream.
A total that needs another takes a later loop, unless it can be rescaled: exp(x - c) is exp(x - m) exp(m - c) for the
greatest x so far, m, so a sum of such terms need not wait for c, nor for what it is divided by.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fusewright.ir.graph.combiners import may_repeat, plain_opcode
from fusewright.ir.graph.dtypes import F32, F64
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.ops.traits import POINTWISE
from fusewright.ir.graph.queries import has_effects, splat
from fusewright.ir.graph.tensors import Tensor, constant, index_type
from fusewright.ir.targets import CpuTarget, Target
from fusewright.passes.cost import fusion as cost
from fusewright.passes.rewrites.attention import attend_in_blocks
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Graph, Rules
from fusewright.passes.rewrites.repetition import repeat
from fusewright.passes.rewrites.windowing import Window, axis_after, dot_axes, users_of

_MOST_TRIPS = 256  # that add to one total


def stream_long_rows(module: Module, target: Target, rules: Rules) -> Module:
    """The module is in normal form, and stays so. Blocks of whole rows come first, and are all that a GPU takes."""
    module, fitting = attend_in_blocks(module, target, rules)
    if not isinstance(target, CpuTarget):
        return module
    return _Rewriter.run(module, target, rules, lambda old, _: [] if old in fitting else _find_streams(old, target))


@dataclass(eq=False)
class _Total:
    instruction: Instruction
    operand: Instruction  # the one that is in the stream
    loop: int = 0
    chain: Sequence[Instruction] = ()  # if it is rescaled: from the exponential, through views and divisions


@dataclass(eq=False)
class _Stream:
    axes: dict[Instruction, int]  # the long one of each of its values
    totals: dict[Instruction, _Total]
    length: int
    block: int
    span: Sequence[Instruction] = ()  # from the product to the last total
    waits: dict[Instruction, int] = field(default_factory=dict)  # for how many loops each of those does


def _find_streams(computation: Computation, target: Target) -> list[_Stream]:
    instructions = computation.instructions
    found: list[_Stream] = []
    users: dict[Instruction, list[Instruction]] = {}
    positions: dict[Instruction, int] = {}
    end = 0
    for start, product in enumerate(instructions):
        for axis, block in _long_axes(product, target) if product.opcode == "dot" and start >= end else ():
            if not positions:
                positions = {instruction: n for n, instruction in enumerate(instructions)}
                users = users_of(computation)
            if stream := _follow(product, axis, block, users):
                stream.span = instructions[start : max(map(positions.__getitem__, stream.totals)) + 1]
                if _order_totals(stream):
                    found.append(stream)
                    end = start + len(stream.span)
                    break
    return found


def _long_axes(product: Instruction, target: Target) -> list[tuple[int, int]]:
    """Each with the length of its blocks."""
    dims, batch = product.shape.dims, len(product.attrs["lhs_batch_dims"])
    matrices, itemsize = math.prod(dims[:batch]), product.shape.dtype.itemsize
    blocks = {
        axis: cost.block_length(target, matrices, product.shape.size // (matrices * dims[axis]), dims[axis], itemsize)
        for axis in reversed(range(batch, len(dims)))
    }
    return [(axis, block) for axis, block in blocks.items() if block]


def _follow(
    product: Instruction, axis: int, block: int, users: Mapping[Instruction, list[Instruction]]
) -> _Stream | None:
    """None if anything but a total needs the whole axis, or if nothing is made of the product on the way."""
    stream = _Stream({product: axis}, {}, product.shape.dims[axis], block)
    pending = [product]
    while pending:
        value = pending.pop()
        if value not in users:
            return None
        for user in users[value]:
            if _is_total(user, value, stream.axes[value]):
                if stream.totals.setdefault(user, _Total(user, value)).operand is not value:
                    return None
                continue
            keeps = user.opcode in POINTWISE or user.opcode in ("reshape", "transpose")
            along = axis_after(user, value, stream.axes[value]) if keeps else None
            if along is None or stream.axes.get(user, along) != along:
                return None
            if user not in stream.axes:
                stream.axes[user] = along
                pending.append(user)
    return stream if len(stream.axes) > 1 else None


def _is_total(user: Instruction, value: Instruction, axis: int) -> bool:
    if user.opcode == "dot":
        side = "lhs" if user.operands[0] is value else "rhs"
        return user.operands.count(value) == 1 and user.attrs[f"{side}_contracting_dims"] == (axis,)
    if user.opcode != "reduce" or user.attrs["dimensions"] != (axis,):
        return False
    return bool(plain_opcode(user.attrs["to_apply"])) and may_repeat(user.operands[1], user.attrs["to_apply"])


def _order_totals(stream: _Stream) -> bool:
    """Give each total the first loop that can have it. False if that takes loops that do not pay."""
    waits = stream.waits

    def latest(values: Sequence[Instruction]) -> int:
        return max((waits.get(value, 0) for value in values), default=0)

    for instruction in stream.span:
        waits[instruction] = latest(instruction.operands)
        if total := stream.totals.get(instruction):
            total.loop = waits[instruction]
            if chain := _chain_from_exponential(total, stream):
                others = [operand for operand in instruction.operands if operand is not total.operand]
                loop = latest([chain[0].operands[0].operands[0], *others])
                if loop < total.loop:
                    total.loop, total.chain = loop, chain
            waits[instruction] = max(waits[instruction], total.loop + 1)
    product = stream.span[0]
    depth = math.prod(product.operands[0].shape.dims[axis] for axis in product.attrs["lhs_contracting_dims"])
    is_one_loop = not any(total.loop for total in stream.totals.values())
    if not is_one_loop and cost.is_better_kept(product.shape, depth):
        return False
    if not cost.recomputes_product(depth):  # a layer of a network is better left with its weights packed whole
        is_layer = all(total.opcode == "dot" for total in stream.totals)
        if not is_one_loop or (is_layer and product.shape.size <= 2 * sum(x.shape.size for x in product.operands)):
            return False
    return not any(map(has_effects, stream.span))


def _chain_from_exponential(total: _Total, stream: _Stream) -> Sequence[Instruction]:
    """From the exp(x - c) that makes each term of a sum, if c and any divisor are the same all along a row."""

    def has_even_second(op: Instruction) -> bool:
        second = op.operands[1]
        return second.opcode == "broadcast" and stream.axes[op] not in second.attrs["dimensions"]

    op, chain = total.instruction, [total.operand]
    if op.opcode == "reduce" and (plain_opcode(op.attrs["to_apply"]) != "add" or splat(op.operands[1]) != 0):
        return ()
    while (term := chain[-1]).opcode in ("reshape", "transpose") or (term.opcode == "divide" and has_even_second(term)):
        chain.append(term.operands[0])
    if term.opcode != "exponential" or term.shape.dtype not in (F32, F64) or op.shape.dtype is not term.shape.dtype:
        return ()
    return chain[::-1] if term.operands[0].opcode == "subtract" and has_even_second(term.operands[0]) else ()


class _Rewriter(Copier[_Stream]):
    def __init__(self, old: Computation, graph: Graph, callees: Mapping[Computation, Computation]) -> None:
        super().__init__(old, graph, callees)
        self._greatest: dict[Instruction, Tensor] = {}  # for each total that was rescaled, by what in the end

    def rewrite(self, streams: Sequence[_Stream]) -> None:
        starts = {stream.span[0]: stream for stream in streams}
        done: set[Instruction] = set()
        for instruction in self._old.instructions:
            if stream := starts.get(instruction):
                self._write_stream(stream)
                done.update(stream.span)
            elif instruction not in done:
                self._copy(instruction)

    def _write_stream(self, stream: _Stream) -> None:
        for loops in range(max(stream.waits.values()) + 1):
            for instruction in stream.span:
                if stream.waits[instruction] != loops or instruction in stream.axes:
                    continue
                if instruction not in stream.totals:
                    self._copy(instruction)
                elif instruction in self._greatest:
                    self._finish_rescaling(stream, stream.totals[instruction])
            if totals := [total for total in stream.totals.values() if total.loop == loops]:
                self._write_loop(stream, totals)

    def _write_loop(self, stream: _Stream, totals: Sequence[_Total]) -> None:
        graph, counter = self._graph, index_type(stream.length)
        exponentials = list(dict.fromkeys(total.chain[0] for total in totals if total.chain))

        def step(start: Tensor, size: int, state: Sequence[Tensor]) -> list[Tensor]:
            window = self._window(stream, start, size)
            greatest, terms = [], {}
            for exponential, before in zip(exponentials, state):
                axis = stream.axes[exponential]
                x = window.of(exponential.operands[0].operands[0], axis)
                graph.origin = exponential
                finite = np.finfo(x.dtype.numpy).max  # so that infinities make no NaN on the way
                greatest.append(before.op("maximum", x.reduce("maximum", -np.inf, axis).op("minimum", finite)))
                terms[exponential] = (x - _along(greatest[-1], axis, size)).op("exponential")
            partials = []
            for total in totals:
                if total.chain:
                    block = _through_chain(stream, total, window, terms[total.chain[0]])
                else:
                    block = window.of(total.operand, stream.axes[total.operand])
                partials.append(self._total_of(total, block, window))
            return joined(start, state, [*greatest, *partials])

        def joined(start: Tensor, state: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
            column, scales, count = self._window(stream, start, 1), {}, len(exponentials)
            for exponential, before, greatest in zip(exponentials, state, later):
                graph.origin = exponential
                scales[exponential] = _along((before - greatest).op("exponential"), stream.axes[exponential], 1)
            sums = []
            for total, before, partial in zip(totals, state[count:], later[count:]):
                graph.origin = op = total.instruction
                if total.chain:
                    before *= _beside_result(
                        stream, total, _through_chain(stream, total, column, scales[total.chain[0]])
                    )
                sums.append(before.op("add" if op.opcode == "dot" else op.attrs["to_apply"].root.opcode, partial))
            return [*later[:count], *sums]

        def apart(start: Tensor, size: int, state: Sequence[Tensor]) -> list[Tensor]:
            fresh = [*state[: len(exponentials)], *(self._initial(total.instruction) for total in totals)]
            return joined(start, state, over(start, size, fresh))

        def over(start: Tensor, length: int, state: Sequence[Tensor]) -> Sequence[Tensor]:
            """Very many blocks go in groups, each with totals of its own, so that a sum does not drift."""
            if length <= stream.block:
                return step(start, length, state)
            size = stream.block
            while length // size > _MOST_TRIPS:
                size *= _MOST_TRIPS
            each, (whole, rest) = step if size == stream.block else apart, divmod(length, size)
            state = repeat(graph, whole, state, lambda n, *now: each(start + n.convert(counter) * size, size, now))
            return over(start + (length - rest), rest, state) if rest else state

        graph.origin = totals[-1].instruction
        lowest = [self._lowest(each, stream.axes[each]) for each in exponentials]
        initial = [self._initial(total.instruction) for total in totals]
        state = over(constant(graph, counter, 0), stream.length, [*lowest, *initial])
        for total, value in zip(totals, state[len(exponentials) :]):
            self._new[total.instruction] = value.node
            if total.chain:
                self._greatest[total.instruction] = state[exponentials.index(total.chain[0])]

    def _finish_rescaling(self, stream: _Stream, total: _Total) -> None:
        graph, exponential, op = self._graph, total.chain[0], total.instruction
        axis, window = stream.axes[exponential], self._window(stream, constant(graph, index_type(stream.length), 0), 1)
        shift = _along(self._greatest[op], axis, 1) - window.of(exponential.operands[0].operands[1], axis)
        scale = _through_chain(stream, total, window, shift.op("exponential"), divides=True)
        graph.origin = op
        self._new[op] = (Tensor(graph, self._new[op]) * _beside_result(stream, total, scale)).node

    def _window(self, stream: _Stream, start: Tensor, size: int) -> Window:
        return Window(self._graph, self._new, max(x.shape.size for x in stream.span[0].operands), start, size)

    def _lowest(self, value: Instruction, axis: int) -> Tensor:
        dtype, dims = value.shape.dtype, value.shape.dims
        return constant(self._graph, dtype, np.finfo(dtype.numpy).min).spread([*dims[:axis], *dims[axis + 1 :]])

    def _initial(self, total: Instruction) -> Tensor:
        if total.opcode == "dot":
            return constant(self._graph, total.shape.dtype, 0).spread(total.shape.dims)
        return Tensor(self._graph, self._new[total.operands[1]]).spread(total.shape.dims)

    def _total_of(self, total: _Total, block: Tensor, window: Window) -> Tensor:
        op = total.instruction
        if op.opcode == "dot":
            summed = (op.attrs[f"{side}_contracting_dims"][0] for side in ("lhs", "rhs"))
            first, second = (block if x is total.operand else window.of(x, n) for x, n in zip(op.operands, summed))
        else:
            first, second = block, Tensor(self._graph, self._new[op.operands[1]])
        self._graph.origin = op
        return first.apply(op.opcode, second, shape=op.shape, **op.attrs)


def _through_chain(stream: _Stream, total: _Total, window: Window, part: Tensor, divides: bool = False) -> Tensor:
    """What becomes of something in the exponential's place, on its way to the total."""
    for op in total.chain[1:]:
        if op.opcode != "divide":
            part = Tensor(window.graph, window.apply(op, stream.axes[op], [part.node]))
        elif divides:
            part /= window.of(op.operands[1], stream.axes[op])
    return part


def _beside_result(stream: _Stream, total: _Total, column: Tensor) -> Tensor:
    """One column of the total's operand, as a factor for each element of its result."""
    op, axis = total.instruction, stream.axes[total.operand]
    rows = column.reshape(*column.dims[:axis], *column.dims[axis + 1 :])
    if op.opcode != "dot":
        return rows
    places = dot_axes(op)[op.operands.index(total.operand)]
    return rows.spread(op.shape.dims, (places[n] for n in range(column.rank) if n != axis))


def _along(rows: Tensor, axis: int, size: int) -> Tensor:
    """With a new axis, along which it does not vary."""
    dims = [*rows.dims[:axis], size, *rows.dims[axis:]]
    return rows.spread(dims, (n for n in range(len(dims)) if n != axis))
