"""Clones a kernel, turning each `Map` into serial loops, vectors and tasks."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from fusewright.ir.indexing import ZERO, Index, Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import carries_memory, code_size, effects, is_pure, is_straight, walk, work
from fusewright.ir.kernel.contraction import Contraction, find_contraction
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import cpu as cost
from fusewright.passes.cost.contractions import is_slight
from fusewright.passes.schedule.cpu import channels, contractions, reductions, streams
from fusewright.passes.schedule.cpu.lanes import Choice
from fusewright.passes.schedule.cpu.looping import Tasks, in_last
from fusewright.passes.schedule.cpu.scheduler import Scheduler
from fusewright.passes.schedule.cpu.short_rows import ShortRows
from fusewright.passes.schedule.cpu.squares import find_square
from fusewright.passes.schedule.cpu.transposes import find_crossing, move_rows, moved_back
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, even_block, volume
from fusewright.passes.schedule.serial import Serial, fold


class NestScheduler(Scheduler):
    def __init__(self, target: CpuTarget, repeats: bool, without: Collection[str] = ()) -> None:
        super().__init__(target)
        self._repeats = repeats
        self._makes_tasks = target.threads > 1 and "tasks" not in without
        self._makes_tiles = "register-tiles" not in without
        self._joins_pixels = "join-pixels" not in without
        self._depth = 0
        self._trips = 1  # of the loops in order around the nest, such as a scatter's
        # A buffer's interleaved copies, where in it each lane's copy begins, and the lanes.
        self._by_lane: dict[Buffer, tuple[Buffer, Index, Var]] = {}

    def schedule(self, body: list[Statement], in_parallel: bool) -> list[Statement]:
        self._repeats = self._repeats or any(isinstance(statement, ir.While) for statement in body)
        if self._repeats or any(map(carries_memory, walk(body))):
            self.add_alike(body, self._repeats)
        if in_parallel and self._makes_tasks:
            *before, last = body
            if isinstance(last, ir.Map) and not last.reductions and all(map(is_pure, before)):
                self._nest(last, Tasks(self.builder, self.target.threads, lambda: self.run(before)))
                return self.builder.body
        return self.run(body)

    def map(self, old: ir.Map) -> None:
        self._nest(old, Serial(self.builder))

    def trip(self, old: ir.While) -> None:
        """In lanes, a loop goes on while any does, and those that have finished keep their locals as they are."""
        for statement in old.body:
            if self.lanes and isinstance(statement, ir.Store):
                place, new = self.address(statement.buffer, statement.index), self.value(statement.value)
                kept = self.builder.op("select", new.dtype, self.value(old.condition), new, self.builder.load(*place))
                self.builder.store(*place, kept)
            else:
                self.run([statement])

    def _for(self, old: ir.For) -> None:
        self._trips *= old.axis.extent
        super()._for(old)
        self._trips //= old.axis.extent

    def address(self, buffer: Buffer, index: Index) -> tuple[Buffer, Index]:
        if buffer not in self._by_lane:
            return super().address(buffer, index)
        copies, origin, lane = self._by_lane[buffer]
        return copies, self.index(index - origin) * lane.extent + lane.index

    def _nest(self, old: ir.Map, outer: Serial) -> None:
        if not self._depth:
            self.is_hot = cost.is_hot(work([old]) * self._trips, self._repeats)
        self._depth += 1
        choice = self.chooser.choose(old)
        if self.lanes:
            choice = Choice(choice.dims, choice.cost)
        elif self.is_hot and self._joins_pixels and (by_pixels := channels.across_pixels(old, choice, self.chooser)):
            old, choice = by_pixels
        found = find_contraction(old) if self._makes_tiles and not self.lanes else None
        if found and _is_across_products(choice, found):
            found = None
        if old.reductions:
            reductions.write(self, old, choice)
        elif found and (joined := streams.join_columns(old, found, self.target)):
            self._in_order(joined, dims_of(joined), outer)
        elif found and contractions.pays(old, found, self.is_hot):
            contractions.write(self, old, found, outer)
        elif not self.lanes and (square := find_square(old, self.target.vector_bytes)):
            square.write(self, outer)
        elif choice.along and self.is_hot and (joined := streams.join_neighbours(old, choice, self.target)):
            choice = self.chooser.along(joined, dims := dims_of(joined), dims[-1])
            self._vectors(joined, choice, dims[-1], outer)
        elif choice.along:
            self._vectors(old, choice, choice.along, outer)
        else:
            self._in_order(old, choice.dims, outer)
        self._depth -= 1

    def _in_order(self, old: ir.Map, dims: Sequence[Dim], outer: Serial) -> None:
        with outer.over([dim.extent for dim in dims]) as position:
            self.set(dims, position)
            self.run(old.body)

    def _vectors(self, old: ir.Map, choice: Choice, along: Dim, outer: Serial) -> None:
        builder = self.builder
        others = [dim for dim in choice.dims if dim is not along]
        if (
            not choice.local
            and not choice.rows
            and (crossing := find_crossing(old, along, others, self.target.vector_bytes))
        ):
            choice = dataclasses.replace(choice, has_scalar_work=not crossing.is_whole)
            crossing.write(self, others, self.width(old, choice, along), outer)
            return
        width = self.width(old, choice, along)

        def in_a_task(steps: int) -> int:
            return even_block(steps, ceil_div(steps * volume(others), outer.wanted))

        steps, rest = divmod(along.extent, width)
        # The order of a sum depends on the lanes around it, so a body with loops is written alike for any threads.
        may_overlap = rest and (in_a_task(steps) == steps or not is_straight(old.body))
        if overlaps := may_overlap and self._overlaps(old, choice, along, width):
            steps += 1
        each = in_a_task(steps)
        with outer.over([*(dim.extent for dim in others), ceil_div(steps, each)]) as (*position, block):
            self.set(others, position)

            def body(first: Index, loop: ir.Map, tiles: Sequence[tuple[ShortRows, Buffer]] = ()) -> None:
                lane = loop.axes[0]
                self.set([along], [lane.index + first])
                self._by_lane = {x: (Buffer(x.dtype, x.size * lane.extent, x.name), ZERO, lane) for x in choice.local}
                self._by_lane.update({rows.buffer: (tile, rows.origin, lane) for rows, tile in tiles})
                self.run(old.body)
                self._by_lane = {}

            def whole_vectors(loop: ir.Map) -> None:
                def step(number: Index, _: list[Value]) -> list[Value]:
                    body((block * each + number) * width, loop)
                    return []

                fold(builder, each, [], step, min(2, self.unrolled_steps(old.body)), steps - block * each)

            def through_tiles(first: Index) -> None:
                tiles = [(rows, Buffer(rows.buffer.dtype, rows.length * width, "tile")) for rows in choice.rows]
                for rows, tile in (pair for pair in tiles if pair[0].is_read):
                    move_rows(self, rows, tile, along, first, is_inward=True)
                self.in_lanes(width, lambda loop: body(first, loop, tiles), choice.has_scalar_work)
                for rows, tile in (pair for pair in tiles if pair[0].is_written):
                    move_rows(self, rows, tile, along, first, is_inward=False)

            if overlaps:
                with Serial(builder).counting(each, steps - block * each) as number:
                    first = moved_back(builder, (block * each + number) * width, width, along.extent)
                    self.in_lanes(width, lambda loop: body(first, loop), choice.has_scalar_work)
                return
            if choice.rows:
                with Serial(builder).counting(each, steps - block * each) as number:
                    through_tiles((block * each + number) * width)
            else:
                self.in_lanes(width, whole_vectors, choice.has_scalar_work)
            if rest:
                is_apart = choice.has_scalar_work or bool(choice.rows)
                is_long = is_apart and code_size(old.body) > cost.LONG_CODE
                count, lanes = (rest, 1) if is_long else (1, rest)
                with in_last(builder, block, ceil_div(steps, each)), Serial(builder).counting(count) as number:
                    self.in_lanes(lanes, lambda loop: body(number + steps * width, loop), is_apart)

    @staticmethod
    def _overlaps(old: ir.Map, choice: Choice, along: Dim, width: int) -> bool:
        """Should the last vector step back to end with the axis? What it does again must give the same values."""
        code = code_size(old.body)
        if choice.rows or not cost.overlaps(along.extent, width, choice.register_lanes, code, choice.has_scalar_work):
            return False
        done = effects(old.body)
        return set(done.reads).intersection(done.writes).issubset(choice.local)


def _is_across_products(choice: Choice, found: Contraction) -> bool:
    """Do the lanes each take a small product of their own, from arrays whose batch lies last?"""
    is_plain = not choice.has_scalar_work and not choice.rows
    return bool(choice.along and choice.along.axis not in found.columns and is_plain and is_slight(found))
