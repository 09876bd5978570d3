"""Runs a kernel with many iterations in lockstep, as a GPU would.

Each loop whose iterations are independent adds an axis in front of the values inside it, so that values from outside
broadcast. A mask says which iterations are active. Lockstep makes every barrier hold of itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from fusewright.errors import Malformed
from fusewright.ir.graph.dtypes import F32, PRED, DType
from fusewright.ir.indexing import Index, Var
from fusewright.ir.indexing.expressions import Div
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.analysis import extent
from fusewright.ir.kernel.ir import Binding, Block, Buffer, Kernel, Statement, Value
from fusewright.reference.program.nesting import Loop, Nesting, runs_whole
from fusewright.reference.program.operations import evaluate

_AT_ONCE = 1 << 18  # iterations
_UNSET = 0x7B  # in every byte it makes a huge number of any type, which shows in a result
_TF32_BITS = np.uint32(0xFFFFE000)


def uninitialized(buffer: Buffer, copies: int = 1) -> np.ndarray:
    if buffer.dtype is PRED:
        return np.ones(buffer.size * copies, bool)
    return np.full(buffer.byte_size * copies, _UNSET, np.uint8).view(buffer.dtype.numpy)


def run_kernel(kernel: Kernel, nesting: Nesting, args: Sequence[np.ndarray], flushed: frozenset[DType]) -> None:
    with np.errstate(all="ignore"):
        _Evaluator(nesting, dict(zip(kernel.params, args)), flushed).run(kernel.body)


class _Evaluator:
    def __init__(self, nesting: Nesting, params: Mapping[Buffer, np.ndarray], flushed: frozenset[DType]) -> None:
        self._nesting = nesting
        self._flushed = flushed
        self._values: dict[Value | Var, Any] = {}
        self._dims: tuple[int, ...] = ()  # of the iterations that are running, the innermost loop's first
        self._bindings: tuple[Binding, ...] = ()  # of the same loops
        self._mask: Any = True
        # A local has a copy for each iteration of its loop, and with its memory goes where each of those starts.
        self._memory: dict[Buffer, tuple[np.ndarray, Any]] = {buffer: (array, 0) for buffer, array in params.items()}
        self._lengths: dict[Buffer, int] = {}  # of the stretches that a routine's parameters stand for
        self._sums: dict[ir.Sums, np.ndarray] = {}  # the squares come after the axes of the iterations
        self._allocate(None)

    def run(self, statements: Sequence[Statement]) -> None:
        values = self._values
        for statement in statements:
            match statement:
                case ir.Op():
                    values[statement] = self._op(statement)
                case ir.Load():
                    memory, at = self._address(statement.buffer, statement.index, statement.guarded)
                    values[statement] = memory[at]
                case ir.Store():
                    memory, at = self._address(statement.buffer, statement.index)
                    at, value = self._active([at, self._value(statement.value)])
                    memory[at] = value
                case ir.IndexValue():
                    values[statement] = np.asarray(self._index(statement.index)).astype(statement.dtype.numpy)
                case ir.Within():
                    at = np.asarray(self._index(statement.index))
                    values[statement] = (at >= 0) & (at < statement.extent)
                case ir.Bind():
                    values[statement.var] = self._value(statement.value).astype(np.int64)
                case ir.Map():
                    self._map(statement)
                case ir.For():
                    self._for(statement)
                case ir.While():
                    self._while(statement)
                case ir.If():
                    with self._only_where(self._value(statement.condition)) as any_active:
                        self.run(statement.body if any_active else ())
                case ir.Shuffle():
                    values[statement] = self._shuffle(statement)
                case ir.Pick():
                    values[statement] = self._pick(statement)
                case ir.MultiplyMatrices():
                    self._multiply_matrices(statement)
                case ir.StoreMatrix():
                    self._store_matrix(statement)
                case ir.Accumulate():
                    self._accumulate(statement)
                case ir.Call():
                    self._routine(statement)
                case ir.Sort():
                    self._sort(statement)
                case _:
                    assert isinstance(statement, ir.Barrier | ir.Prefetch)

    def _value(self, value: Value) -> Any:
        if isinstance(value, ir.Const):
            return np.array(value.bits, f"u{value.dtype.itemsize}").view(value.dtype.numpy)
        return self._values[value]

    def _index(self, index: Index) -> Any:
        total: Any = index.const
        for atom, factor in index.terms.items():
            if isinstance(atom, Var):
                term = self._values[atom]
            else:
                term = self._index(atom.inner) // atom.by if type(atom) is Div else self._index(atom.inner) % atom.by
            total = total + term * factor
        return total

    def _op(self, op: ir.Op) -> Any:
        args = [self._value(arg) for arg in op.args]
        if op.opcode in ir.CORE_OPS:
            return evaluate(op, args, self._flushed)
        definition = library.definition(op)
        if not definition.rare:
            return self._call(definition.block, args)[0]
        taken, usual = np.broadcast_arrays(args[0] & self._mask, *args[1:])[:2]
        if not taken.any():
            return usual
        # A slow path may loop and keep locals, so it runs as a kernel of its own.
        block, count = definition.block, int(taken.sum())
        loop = ir.Map((ir.axis(count),), block.body)
        inner = _Evaluator(Nesting(Kernel((), [loop])), {}, self._flushed)
        result = usual.copy()
        with inner._iterations(loop, np.arange(count)):
            result[taken] = inner._call(block, [np.broadcast_to(arg, taken.shape)[taken] for arg in args])[0]
        return result

    def _call(self, block: Block, args: Sequence[Any]) -> list[Any]:
        self._values.update(zip(block.params, args))
        self.run(block.body)
        return [self._value(result) for result in block.results]

    def _combine(self, block: Block, args: Sequence[Any]) -> list[Any]:
        """For arguments that are not laid out as the iterations are."""
        mask, self._mask = self._mask, True
        results = np.broadcast_arrays(*self._call(block, args), *args)[: len(block.results)]
        self._mask = mask
        return list(results)

    def _address(self, buffer: Buffer, index: Index, guarded: bool = False) -> tuple[np.ndarray, Any]:
        memory, start = self._memory[buffer]
        at, size = np.asarray(self._index(index)), self._lengths.get(buffer, buffer.size)
        if at.min() < 0 or at.max() >= size:
            outside = (at < 0) | (at >= size)
            if not guarded and (wrong := outside & self._mask).any():
                raise Malformed(f"element {np.broadcast_to(at, wrong.shape)[wrong][0]} is outside {buffer}")
            at = np.where(outside, 0, at)
        return memory, start + at

    def _active(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """The elements of the active iterations, in those iterations' order."""
        mask, *spread = (array.T for array in np.broadcast_arrays(self._mask, *arrays))
        return spread if self._mask is True else [array[mask] for array in spread]

    @contextmanager
    def _only_where(self, condition: Any) -> Iterator[bool]:
        outer = self._mask
        self._mask = outer if np.all(condition) else outer & condition
        yield bool(np.any(self._mask))
        self._mask = outer

    def _allocate(self, home: Loop | None) -> None:
        copies = math.prod(self._dims)
        for local in self._nesting.locals.get(home, ()):
            if local not in self._memory or np.shape(self._memory[local][1]) != self._dims:
                self._memory[local] = uninitialized(local, copies), np.arange(copies).reshape(self._dims) * local.size

    @contextmanager
    def _iterations(self, loop: Loop, numbers: np.ndarray) -> Iterator[None]:
        dims, bindings = self._dims, self._bindings
        self._dims = (len(numbers), *dims)
        self._bindings = (loop.binding if isinstance(loop, ir.Map) else Binding.FREE, *bindings)
        left = numbers.reshape(-1, *(1 for _ in dims))
        for axis in reversed(loop.axes) if isinstance(loop, ir.Map) else [loop.axis]:
            left, self._values[axis] = np.divmod(left, axis.extent)
        self._allocate(loop)
        if self._bindings[0] is Binding.THREADS:
            self._sums.clear()
        yield
        self._dims, self._bindings = dims, bindings

    def _batches(self, loop: Loop, count: int) -> Iterator[np.ndarray]:
        size = count if runs_whole(loop) else max(1, _AT_ONCE // (math.prod(self._dims) * self._nesting.room[loop]))
        return (np.arange(start, min(start + size, count)) for start in range(0, count, size))

    def _map(self, loop: ir.Map) -> None:
        # For each reduction, the totals so far with the number of batches in each, joined as a binary counter carries.
        stacks = [[(math.inf, [self._value(init) for init in each.inits])] for each in loop.reductions]
        for numbers in self._batches(loop, extent(loop.axes)):
            with self._iterations(loop, numbers):
                self.run(loop.body)
                for reduction, stack in zip(loop.reductions, stacks):
                    count, totals = 1.0, self._reduce(reduction)
                    while stack[-1][0] == count:
                        count, totals = 2 * count, self._combine(reduction.combiner, [*stack.pop()[1], *totals])
                    stack.append((count, totals))
        for reduction, stack in zip(loop.reductions, stacks):
            totals = stack.pop()[1]
            while stack:
                totals = self._combine(reduction.combiner, [*stack.pop()[1], *totals])
            self._values.update(zip(reduction.results, totals))

    def _reduce(self, reduction: ir.Reduction) -> list[Any]:
        """Neighbours first, so that the terms keep their order."""
        terms = [self._along(self._value(value), 0) for value in reduction.values]
        terms = list(np.broadcast_arrays(*terms))
        while (count := len(terms[0])) > 1:
            pairs = self._combine(reduction.combiner, [x[side : count & ~1 : 2] for side in (0, 1) for x in terms])
            terms = [np.concatenate([pair, x[count & ~1 :]]) for pair, x in zip(pairs, terms)]
        return [x[0] for x in terms]

    def _along(self, value: Any, axis: int) -> np.ndarray:
        """With all the axes, and the whole of this one."""
        dims = [size if n == axis else 1 for n, size in enumerate(self._dims)]
        return np.broadcast_to(value, np.broadcast_shapes(np.shape(value), dims))

    def _for(self, loop: ir.For) -> None:
        limit = np.minimum(self._index(loop.limit), loop.axis.extent) if loop.limit else loop.axis.extent
        trips = int(np.max(np.where(self._mask, limit, 0)))
        if loop in self._nesting.at_once:
            for numbers in self._batches(loop, trips):
                with self._iterations(loop, numbers), self._only_where(self._values[loop.axis] < limit):
                    self.run(loop.body)
            return
        state = [self._value(carry.init) for carry in loop.carries]
        for trip in range(trips):
            self._values[loop.axis] = trip
            self._values.update({carry.current: x for carry, x in zip(loop.carries, state)})
            with self._only_where(trip < limit):
                self.run(loop.body)
            following = [self._value(carry.next) for carry in loop.carries]
            state = [np.where(trip < limit, *pair) for pair in zip(following, state)] if loop.limit else following
        self._values.update({carry.result: x for carry, x in zip(loop.carries, state)})

    def _while(self, loop: ir.While) -> None:
        outer = self._mask
        while True:
            self.run(loop.test)
            self._mask = self._mask & self._value(loop.condition)
            if not self._mask.any():
                break
            self.run(loop.body)
        self._mask = outer

    def _routine(self, call: ir.Call) -> None:
        routine, trips = call.routine, ir.Map((call.routine.trip,))
        for param, (buffer, start, length) in zip(routine.params, call.stretches):
            if length:
                self._address(buffer, start + (length - 1))
                self._memory[param], self._lengths[param] = self._address(buffer, start), length
        self._values.update(zip(routine.numbers, map(self._index, call.numbers)))
        with self._iterations(trips, np.arange(call.trips)):
            self.run(routine.body)

    def _shuffle(self, shuffle: ir.Shuffle) -> Any:
        axis = self._bindings.index(Binding.THREADS)
        partners = np.arange(self._dims[axis]) ^ shuffle.distance
        return self._along(self._value(shuffle.value), axis).take(partners, axis, mode="clip")

    def _pick(self, pick: ir.Pick) -> Any:
        axis = self._bindings.index(Binding.LANES)
        both = np.broadcast_arrays(*(self._along(self._value(arg), axis) for arg in pick.args))
        return np.concatenate(both, axis).take(pick.lanes, axis)

    def _lines(self, statement: ir.OfMatrices, start: Index, pitch: int, count: int, words: int) -> tuple[Any, Any]:
        """The memory, and for each subgroup the places of so many lines of so many words."""
        axis = self._bindings.index(Binding.THREADS)
        self._address(statement.words, start + ((count - 1) * pitch + words - 1))
        memory, at = self._address(statement.words, start)
        first = self._along(at, axis).take(range(0, self._dims[axis], statement.sums.threads), axis)
        return memory, first[..., None, None] + np.arange(count)[:, None] * pitch + np.arange(words)

    def _multiply_matrices(self, product: ir.MultiplyMatrices) -> None:
        dtype, total = product.dtype, product.sums.dtype.numpy
        terms = ir.matrix_terms(dtype)

        def matrix(factors: ir.Factors, start: Index) -> np.ndarray:
            lines, length = (terms, ir.MATRIX_SIDE) if factors.is_turned else (ir.MATRIX_SIDE, terms)
            memory, at = self._lines(product, start, factors.pitch, lines, length * dtype.itemsize // 4)
            words = np.ascontiguousarray(memory[at] & _TF32_BITS if dtype is F32 else memory[at])
            numbers = words.view(dtype.numpy).astype(total)
            return numbers.swapaxes(-1, -2) if factors.is_turned else numbers

        rows, columns = ([matrix(side, start) for start in side.starts] for side in (product.rows, product.columns))
        squares = np.stack([a @ b.swapaxes(-1, -2) for a in rows for b in columns], -3)
        self._sums[product.sums] = self._sums.get(product.sums, 0) + squares

    def _store_matrix(self, store: ir.StoreMatrix) -> None:
        memory, at = self._lines(store, store.start, store.pitch, ir.MATRIX_SIDE, ir.MATRIX_SIDE)
        memory[at] = self._sums[store.sums][..., store.square, :, :].view(memory.dtype)

    def _accumulate(self, update: ir.Accumulate) -> None:
        """In rounds, each of which takes the first update that is left for each element."""
        memories, places = zip(*map(self._address, update.buffers, update.indices))
        everywhere = np.broadcast_to(True, self._dims)
        _, *columns = (x.ravel() for x in self._active([everywhere, *places, *map(self._value, update.values)]))
        order = np.argsort(columns[0], kind="stable")
        _, starts, counts = np.unique(columns[0][order], return_index=True, return_counts=True)
        while len(starts):
            now = [column[order[starts]] for column in columns]
            old = [memory[at] for memory, at in zip(memories, now)]
            for memory, at, new in zip(memories, now, self._combine(update.combiner, [*old, *now[len(old) :]])):
                memory[at] = new
            starts, counts = starts[counts > 1] + 1, counts[counts > 1] - 1

    def _sort(self, sort: ir.Sort) -> None:
        """A bitonic network whose comparisons all point one way, and in which the earlier of two equals wins."""
        length = sort.buffers[0].size
        starts = self._active([self._memory[buffer][1] for buffer in sort.buffers])
        places = [start.reshape(-1, 1) + np.arange(length) for start in starts]
        rows = [self._memory[buffer][0][at] for buffer, at in zip(sort.buffers, places)]
        column = np.arange(length)
        order = np.broadcast_to(column, rows[0].shape)
        for level in range((length - 1).bit_length()):
            for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level)))):
                partner = np.where(column ^ mask < length, column ^ mask, column)
                earlier, later = np.minimum(order, order[:, partner]), np.maximum(order, order[:, partner])
                sides = [np.take_along_axis(row, side, 1) for side in (later, earlier) for row in rows]
                order = np.where(self._combine(sort.comparator, sides)[0] ^ (column < partner), earlier, later)
        for buffer, at, row in zip(sort.buffers, places, rows):
            self._memory[buffer][0][at] = np.take_along_axis(row, order, 1)
