"""Expands `Sort` into loops. A comparator that orders by a key needs no comparisons; any other gets a merge sort."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from fusewright.ir.graph.dtypes import S32, S64, DType, signed, unsigned
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, extent
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner, inline
from fusewright.ir.kernel.combiners import identity, plain_combiner, sort_key
from fusewright.ir.kernel.ir import Block, Buffer, Statement, Value
from fusewright.ir.kernel.scalar import Scalar, Variable
from fusewright.passes.cost import sorting as cost
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.serial import fold


def expand_sorts(body: list[Statement], threads: int) -> list[Statement]:
    return _Expander(threads).run(body)


class _Expander(Cloner):
    def __init__(self, threads: int) -> None:
        super().__init__()
        self._threads = threads

    def run(self, statements: Iterable[Statement]) -> list[Statement]:
        threads = self._threads
        for statement in statements:
            if isinstance(statement, ir.Map):  # whose rows have a share of the threads each
                self._threads = max(1, threads // extent(statement.axes))
            else:
                self._threads = 1 if bodies(statement) else threads
            super().run([statement])
        return self.builder.body

    def sort(self, buffers: Sequence[Buffer], comparator: Block, keep: int) -> None:
        sorter = _Sorter(self.builder, buffers[0].size)
        if found := sort_key(comparator):
            order = sorter.order_by(buffers, *found, keep, self._threads)
        else:
            order = sorter.merge_order(buffers, comparator)
        sorter.permute(buffers, order, keep)


class _Sorter:
    """Each way of sorting gives the order: a buffer that starts with the position of the first element, and so on."""

    def __init__(self, builder: Builder, length: int) -> None:
        self._builder = builder
        self._length = length
        self._position = S32 if length < 2**30 else S64

    def _load(self, buffer: Buffer, index: Index) -> Scalar:
        return Scalar(self._builder, self._builder.load(buffer, index))

    def _number(self, index: Index, dtype: DType | None = None) -> Scalar:
        return Scalar(self._builder, self._builder.index_value(index, dtype or self._position))

    def _index(self, number: Scalar, count: int) -> Index:
        return self._builder.bind(number.value, 0, count - 1)

    @contextmanager
    def _each(self, count: int) -> Iterator[Index]:
        axis = ir.axis(count)
        with self._builder.map([axis]) if count > 1 else nullcontext():
            yield axis.index

    @contextmanager
    def _in_order(self, count: int, limit: Index | None = None) -> Iterator[Index]:
        with self._builder.loop(ir.axis(count), limit=limit, through_memory=True) as loop:
            yield loop.axis.index

    def order_by(self, buffers: Sequence[Buffer], key: Block, descending: bool, keep: int, threads: int) -> Buffer:
        dtype = signed(key.results[0].dtype.bits)
        method = cost.sort_method(self._length, keep, dtype.bits)

        def key_at(index: Index) -> Scalar:
            return self._key(index, buffers, key, descending)

        if method == "radix":
            return self._radix(key_at, dtype.bits, cost.sort_chunks(self._length, threads))
        keys = self._level(dtype, self._length) if method == "select" else Buffer(dtype, self._length, "keys")
        with self._each(self._length) as index:
            self._builder.store(keys, index, key_at(index).value)
        return self._select_least(keys, keep) if method == "select" else self._rank(keys)

    def _key(self, index: Index, buffers: Sequence[Buffer], key: Block, descending: bool) -> Scalar:
        """Signed integers whose ascending order is the order wanted."""
        value = Scalar(self._builder, *inline(self._builder, key, [self._load(b, index).value for b in buffers]))
        dtype = signed(value.dtype.bits)
        top = 1 << dtype.bits - 1
        if value.dtype.is_float:
            bits = (value + 0.0).bitcast(dtype)  # the sum makes the two zeros one
            value = bits ^ (bits >> dtype.bits - 1 & top - 1)
        elif not value.dtype.is_signed:
            value = (value ^ top).bitcast(dtype)
        return ~value if descending else value

    def permute(self, buffers: Sequence[Buffer], order: Buffer, keep: int) -> None:
        copies = [Buffer(buffer.dtype, keep, "moved") for buffer in buffers]
        with self._each(keep) as index:
            source = self._index(self._load(order, index), self._length)
            for buffer, copy in zip(buffers, copies):
                self._builder.store(copy, index, self._builder.load(buffer, source))
        with self._each(keep) as index:
            for buffer, copy in zip(buffers, copies):
                self._builder.store(buffer, index, self._builder.load(copy, index))

    def _rank(self, keys: Buffer) -> Buffer:
        """Count those that go before each element: quadratic, but in vectors and without a branch."""
        builder = self._builder
        order = Buffer(self._position, self._length, "order")
        with self._each(self._length) as mine:
            other = ir.axis(self._length)
            with builder.map([other]) as loop:
                key, other_key = self._load(keys, mine), self._load(keys, other.index)
                is_earlier = self._number(other.index) < self._number(mine)
                goes_before = ((other_key < key) | (other_key.equal(key) & is_earlier)).convert(self._position)
                add = plain_combiner("add", self._position)
                (rank,) = builder.reduce(loop, [ir.const(self._position, 0)], [goes_before.value], add)
            builder.store(order, self._index(Scalar(builder, rank), self._length), self._number(mine).value)
        return order

    def _radix(self, key_at: Callable[[Index], Scalar], bits: int, chunks: int) -> Buffer:
        """Least significant digit first, back and forth between the halves of buffers twice as long.

        Each of so many chunks counts its own digits and then moves its own elements, so that tasks can share a pass.
        A key loses its last digit as it moves, so that every other pass has the same code.
        """
        builder, length = self._builder, self._length
        each = ceil_div(length, chunks)
        chunks, digit_bits = ceil_div(length, each), cost.digit_bits(each, bits)
        passes, digits = ceil_div(bits, digit_bits), 1 << digit_bits
        work = Buffer(unsigned(bits), 2 * length, "keys")
        order = Buffer(self._position, 2 * length, "order")
        starts = Buffer(self._position, chunks * digits, "starts")
        with self._each(length) as index:
            key = key_at(index).bitcast(work.dtype) ^ 1 << bits - 1
            builder.store(work, index + passes % 2 * length, key.value)
            builder.store(order, index + passes % 2 * length, self._number(index).value)

        def by_digit(number: Index, _: list[Value]) -> list[Value]:
            source, target = (number + passes) % 2 * length, (number + passes + 1) % 2 * length

            def take_slot(chunk: Index, index: Index) -> Scalar:
                digit = self._index(self._load(work, source + index) & digits - 1, digits)
                slot = self._load(starts, chunk * digits + digit)
                builder.store(starts, chunk * digits + digit, (slot + 1).value)
                return slot

            def count_before(place: Index, before: list[Value]) -> list[Value]:
                own = place % chunks * digits + place // chunks
                count = self._load(starts, own)
                builder.store(starts, own, *before)
                return [(count + Scalar(builder, *before)).value]

            with self._each(chunks) as chunk:
                with self._each(digits) as digit:
                    builder.store(starts, chunk * digits + digit, ir.const(self._position, 0))
                with self._in_order(each, length - chunk * each) as step:
                    take_slot(chunk, chunk * each + step)
            fold(builder, chunks * digits, [ir.const(self._position, 0)], count_before, 1, through_memory=True)
            with self._each(chunks) as chunk, self._in_order(each, length - chunk * each) as step:
                key, position = (self._load(buffer, source + chunk * each + step) for buffer in (work, order))
                slot = target + self._index(take_slot(chunk, chunk * each + step), length)
                builder.store(work, slot, (key >> min(digit_bits, bits - 1)).value)
                builder.store(order, slot, position.value)
            return []

        fold(builder, passes, [], by_digit, passes if chunks > 1 else 1, through_memory=True)
        return order

    def _level(self, dtype: DType, count: int) -> Buffer:
        """Room for so many keys in whole blocks. The greatest key fills the last one up."""
        block = min(cost.TOURNAMENT_BLOCK, count)
        level = Buffer(dtype, ceil_div(count, block) * block, "keys")
        if level.size > count:
            with self._each(block) as index:
                self._builder.store(level, index + (level.size - block), identity("minimum", dtype))
        return level

    def _least(self, level: Buffer, block: Index, term: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
        """The least term in one block of a level. A term is made of a key and its position."""
        builder, lane = self._builder, ir.axis(min(cost.TOURNAMENT_BLOCK, level.size))
        with builder.map([lane]) as loop:
            place = block * lane.extent + lane.index
            value = term(self._load(level, place), self._number(place)).value
            smaller = plain_combiner("minimum", value.dtype)
            return Scalar(builder, *builder.reduce(loop, [identity("minimum", value.dtype)], [value], smaller))

    def _select_least(self, keys: Buffer, keep: int) -> Buffer:
        """A tournament, which takes the same time whatever order the keys are in.

        Each level holds the least of each block of the level below. A winner is found from the top down, and is
        replaced with the greatest key.
        """
        builder, size, levels = self._builder, cost.TOURNAMENT_BLOCK, [keys]
        while levels[-1].size > size:
            levels.append(self._level(keys.dtype, levels[-1].size // size))
            with self._each(levels[-2].size // size) as block:
                builder.store(levels[-1], block, self._least(levels[-2], block, lambda key, _: key).value)
        greatest = Scalar(builder, identity("minimum", keys.dtype))
        order, taken = Buffer(self._position, keep, "order"), Variable(self._number(ZERO))
        winner = Variable(self._least(levels[-1], ZERO, lambda key, _: key))

        def take(position: Scalar) -> None:
            builder.store(order, self._index(taken.get(), keep), position.value)
            taken.set(taken.get() + 1)

        def without(position: Scalar, new: Scalar) -> Callable[[Scalar, Scalar], Scalar]:
            return lambda key, at: at.equal(position).select(new, key)

        with self._in_order(keep), builder.when((winner.get() < greatest).value):
            wanted, block, path = winner.get(), ZERO, []
            for level in reversed(levels):
                position = self._least(level, block, lambda key, at: key.equal(wanted).select(at, keys.size))
                path.append((level, block, position))
                block = self._index(position, level.size)
            take(position)
            new = greatest
            for level, block, position in reversed(path):
                least = self._least(level, block, without(position, new))  # a load would wait for the store
                builder.store(level, self._index(position, level.size), new.value)
                new = least
            winner.set(new)

        # Those that had the greatest key from the start come last, in their order.
        with builder.when((taken.get() < keep).value):
            with self._in_order(keep) as number, builder.when((self._number(number) < taken.get()).value):
                builder.store(keys, self._index(self._load(order, number), self._length), (greatest - 1).value)
            with self._in_order(self._length) as index:
                is_wanted = self._load(keys, index).equal(greatest) & (taken.get() < keep)
                with builder.when(is_wanted.value):
                    take(self._number(index))
        return order

    def merge_order(self, buffers: Sequence[Buffer], comparator: Block) -> Buffer:
        """Merge runs of 1, 2, 4, ... elements, back and forth between the halves of the order."""
        builder, length = self._builder, self._length
        passes = (length - 1).bit_length()
        order = Buffer(self._position, 2 * length, "order")
        with self._each(length) as index:
            builder.store(order, index + passes % 2 * length, self._number(index).value)
        with self._in_order(passes) as number:
            source, target = (number + passes) % 2 * length, (number + passes + 1) % 2 * length
            run = self._number(ZERO + 1) << self._number(number)
            start = Variable(self._number(ZERO))
            with builder.repeat_while(lambda: (start.get() < length).value):
                first = start.get()
                middle, end = (first + run).op("minimum", length), (first + run + run).op("minimum", length)
                count = builder.bind((end - first).value, 1, length)
                with builder.loop(ir.axis(length), [first.value, middle.value], count, through_memory=True) as loop:
                    left, right = (Scalar(builder, carry.current) for carry in loop.carries)
                    heads = [
                        self._load(order, source + self._index(at.op("minimum", length - 1), length))
                        for at in (right, left)
                    ]
                    elements = [builder.load(b, self._index(head, length)) for head in heads for b in buffers]
                    is_less = Scalar(builder, *inline(builder, comparator, elements))
                    takes_right = (left >= middle) | ((right < end) & is_less)
                    slot = target + self._index(first, length) + loop.axis.index
                    builder.store(order, slot, takes_right.select(*heads).value)
                    loop.carries[0].next = takes_right.select(left, left + 1).value
                    loop.carries[1].next = takes_right.select(right + 1, right).value
                start.set(end)
        return order
