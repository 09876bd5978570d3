"""Expands `Sort` into loops. A comparator that orders by a key needs no comparisons; any other gets a merge sort."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fusewright.ir.graph.dtypes import S32, S64, DType, signed, unsigned
from fusewright.ir.indexing import ZERO, Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import walk
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.cloning import Cloner, inline
from fusewright.ir.kernel.combiners import identity, plain_combiner, sort_key
from fusewright.ir.kernel.ir import Block, Buffer, Statement, Value
from fusewright.ir.kernel.scalar import Scalar, Variable

_RANKED_UP_TO = 256
_SELECTED_UP_TO = 128
_SELECTION_BLOCK = 32
_WIDE_DIGITS_FROM = 1 << 14


def expand_sorts(body: list[Statement]) -> list[Statement]:
    return _Expander().run(body) if any(isinstance(statement, ir.Sort) for statement in walk(body)) else body


class _Expander(Cloner):
    def sort(self, buffers: Sequence[Buffer], comparator: Block, keep: int) -> None:
        sorter = _Sorter(self.builder, buffers[0].size)
        if found := sort_key(comparator):
            order = sorter.order_by(sorter.keys(buffers, *found), keep)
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
        with self._builder.map([axis]):
            yield axis.index

    @contextmanager
    def _in_order(self, count: int, limit: Index | None = None) -> Iterator[Index]:
        with self._builder.loop(ir.axis(count), limit=limit, through_memory=True) as loop:
            yield loop.axis.index

    def keys(self, buffers: Sequence[Buffer], key: Block, descending: bool) -> Buffer:
        """Signed integers whose ascending order is the order wanted."""
        dtype = signed(key.results[0].dtype.bits)
        keys = Buffer(dtype, self._length, "keys")
        with self._each(self._length) as index:
            value = Scalar(self._builder, *inline(self._builder, key, [self._load(b, index).value for b in buffers]))
            top = 1 << dtype.bits - 1
            if value.dtype.is_float:
                bits = (value + 0.0).bitcast(dtype)  # the sum makes the two zeros one
                value = bits ^ (bits >> dtype.bits - 1 & top - 1)
            elif not value.dtype.is_signed:
                value = (value ^ top).bitcast(dtype)
            self._builder.store(keys, index, (~value if descending else value).value)
        return keys

    def order_by(self, keys: Buffer, keep: int) -> Buffer:
        if keep <= _SELECTED_UP_TO and keep * 8 <= self._length:
            return self._select_least(keys, keep)
        return self._rank(keys) if self._length <= _RANKED_UP_TO else self._radix(keys)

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

    def _radix(self, keys: Buffer) -> Buffer:
        """Least significant digit first, back and forth between the halves of buffers twice as long."""
        builder, length, bits = self._builder, self._length, keys.dtype.bits
        digit_bits = 11 if length >= _WIDE_DIGITS_FROM and bits >= 32 else 8
        passes, digits = -(-bits // digit_bits), 1 << digit_bits
        work = Buffer(unsigned(bits), 2 * length, "keys")
        order = Buffer(self._position, 2 * length, "order")
        starts = Buffer(self._position, digits, "starts")
        with self._each(length) as index:
            key = self._load(keys, index).bitcast(work.dtype) ^ 1 << bits - 1
            builder.store(work, index + passes % 2 * length, key.value)
            builder.store(order, index + passes % 2 * length, self._number(index).value)
        with self._in_order(passes) as number:
            source, target = (number + passes) % 2 * length, (number + passes + 1) % 2 * length
            shift = self._number(number * digit_bits, work.dtype)

            def take_slot(index: Index) -> Scalar:
                digit = self._index(self._load(work, source + index) >> shift & digits - 1, digits)
                slot = self._load(starts, digit)
                builder.store(starts, digit, (slot + 1).value)
                return slot

            with self._each(digits) as digit:
                builder.store(starts, digit, ir.const(self._position, 0))
            with self._in_order(length) as index:
                take_slot(index)
            with builder.loop(ir.axis(digits), [ir.const(self._position, 0)], through_memory=True) as loop:
                (before,) = loop.carries
                before.next = (self._load(starts, loop.axis.index) + Scalar(builder, before.current)).value
                builder.store(starts, loop.axis.index, before.current)
            with self._in_order(length) as index:
                moved = [builder.load(buffer, source + index) for buffer in (work, order)]
                slot = target + self._index(take_slot(index), length)
                for buffer, value in zip((work, order), moved):
                    builder.store(buffer, slot, value)
        return order

    def _select_least(self, keys: Buffer, keep: int) -> Buffer:
        """Keep the best so far in order. Few blocks hold an element that beats the worst of those."""
        builder = self._builder
        best, order = Buffer(keys.dtype, keep + 1, "best"), Buffer(self._position, keep + 1, "order")

        def is_wanted(position: Index, key: Scalar) -> Value:
            return ((self._number(position) < keep) | (key < self._load(best, ZERO + keep - 1))).value

        size = min(_SELECTION_BLOCK, self._length)
        with self._in_order(-(-self._length // size)) as block:
            first, lane = block * size, ir.axis(size)
            start = self._index(self._number(first).op("minimum", self._length - size), self._length - size + 1)
            with builder.map([lane]) as loop:
                key, smaller = builder.load(keys, start + lane.index), plain_combiner("minimum", keys.dtype)
                (least,) = builder.reduce(loop, [identity("minimum", keys.dtype)], [key], smaller)
            with (
                builder.when(is_wanted(first, Scalar(builder, least))),
                self._in_order(size, self._length - first) as n,
            ):
                candidate = self._load(keys, first + n)
                with builder.when(is_wanted(first + n, candidate)):
                    self._insert(best, order, candidate, self._number(first + n))
        return order

    def _insert(self, best: Buffer, order: Buffer, key: Scalar, position: Scalar) -> None:
        """Move greater keys down by one; the last slot takes what falls off the end."""
        builder, keep = self._builder, best.size - 1
        hole = Variable(position.op("minimum", keep))

        def above(at: Scalar) -> Index:
            return self._index((at - 1).op("maximum", 0), keep)

        with builder.repeat_while(lambda: ((hole.get() > 0) & (key < self._load(best, above(hole.get())))).value):
            at = hole.get()
            for buffer in (best, order):
                builder.store(buffer, self._index(at, keep + 1), builder.load(buffer, above(at)))
            hole.set(at - 1)
        slot = self._index(hole.get(), keep + 1)
        builder.store(best, slot, key.value)
        builder.store(order, slot, position.value)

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
