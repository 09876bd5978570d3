"""Expands `Sort` into a bitonic network, each stage of which is a `Map` over pairs of elements.

Every exchange puts the lesser element first, so a pair that reaches past the end is simply left out, and any length
works. Ties go by first position, which makes it stable. Whatever the comparator does, the result is a permutation.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.hlo.dtypes import F32, S32, S64
from fusewright.loops import ir
from fusewright.loops.analysis import walk
from fusewright.loops.cloning import Cloner, inline
from fusewright.loops.ir import Block, Buffer, Statement
from fusewright.loops.scalar import Scalar


def expand_sorts(body: list[Statement]) -> list[Statement]:
    return _Expander().run(body) if any(isinstance(statement, ir.Sort) for statement in walk(body)) else body


class _Expander(Cloner):
    def sort(self, buffers: Sequence[Buffer], comparator: Block, keep: int) -> None:
        builder, length = self.builder, buffers[0].size
        levels = (length - 1).bit_length()
        origins = Buffer(S32 if levels < 30 else S64, length, "origins")
        element, pair = ir.axis(length), ir.axis(1 << levels - 1)
        with builder.map([element]):
            builder.store(origins, element.index, builder.index_value(element.index, origins.dtype))
        with builder.loop(ir.axis(levels * (levels + 1) // 2), through_memory=True) as stages:
            distance, mask = _strides(Scalar(builder, builder.index_value(stages.axis.index, origins.dtype)))
            with builder.map([pair]):
                number = Scalar(builder, builder.index_value(pair.index, origins.dtype))
                low = number + (number & -distance)
                with builder.when(((low ^ mask) < length).value):
                    self._exchange([*buffers, origins], comparator, low, low ^ mask)

    def _exchange(self, buffers: Sequence[Buffer], comparator: Block, low: Scalar, high: Scalar) -> None:
        builder = self.builder
        places = [builder.bind(place.value, 0, buffers[0].size - 1) for place in (low, high)]
        first, second = ([builder.load(buffer, place) for buffer in buffers] for place in places)
        is_greater, is_less = (
            Scalar(builder, *inline(builder, comparator, [*a[:-1], *b[:-1]]))
            for a, b in ((second, first), (first, second))
        )
        came_later = Scalar(builder, second[-1]) < Scalar(builder, first[-1])
        with builder.when(((is_greater ^ is_less).select(is_greater, came_later)).value):
            for place, values in zip(places, (second, first)):
                for buffer, value in zip(buffers, values):
                    builder.store(buffer, place, value)


def _strides(stage: Scalar) -> tuple[Scalar, Scalar]:
    """Half the size of the blocks that a stage works in, and the bits in which the two of a pair differ.

    Level n has n + 1 stages. Its first mirrors each block, and the others compare the halves of ever smaller ones.
    """
    level = (((stage * 8 + 2).convert(F32).op("sqrt") - 1) * 0.5).convert(stage.dtype)
    step = stage - (level * (level + 1) >> 1)
    distance = stage.like(1) << level - step
    return distance, step.equal(0).select(distance * 2 - 1, distance)
