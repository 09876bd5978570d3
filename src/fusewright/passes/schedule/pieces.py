"""Cuts statements into pieces that run one after another, since tasks and workgroups meet only at a kernel's end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import nullcontext

from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, extent, flat, is_pure, overwritten_by_all, results, uses, walk, work
from fusewright.ir.kernel.cloning import Cloner
from fusewright.ir.kernel.ir import Buffer, Kernel, Statement, Value
from fusewright.ir.kernel.pruning import prune

Piece = list[Statement]


def separate(
    body: list[Statement], outside: Collection[Buffer], large_work: int, axes: Sequence[Var] = ()
) -> tuple[list[Piece], list[Buffer]]:
    """Each large loop becomes a piece, and so does what lies between them. Also gives the buffers that they pass on.

    If this is the body of a `Map` over `axes`, each piece is such a `Map`.
    """
    segments = _segments(_with_own_locals(body, outside), large_work)
    writer = _PieceWriter(segments, outside, axes)
    between = [*writer.cells.values(), *writer.passed.values()]
    pieces = (prune(writer.write(number), {*outside, *between}) for number in range(len(segments)))
    return [piece for piece in pieces if piece], between


def as_kernel(body: list[Statement], visible: Sequence[Buffer]) -> Kernel:
    """Its parameters are those of the `visible` buffers that it touches."""
    done = effects(body)
    touched = {*done.reads, *done.writes}
    return Kernel(tuple(buffer for buffer in visible if buffer in touched), body)


def _with_own_locals(body: list[Statement], outside: Collection[Buffer]) -> list[Statement]:
    """A loop and its copy, such as its remainder, have the same locals. Passed on, those would be raced for."""
    if sum(not is_pure(statement) for statement in body) < 2:
        return body
    own = {loop: [x for x in overwritten_by_all(loop) if x not in outside] for loop in body if isinstance(loop, ir.Map)}
    if not any(own.values()):
        return body
    cloner = Cloner()
    for statement in body:
        cloner.renew(own[statement] if isinstance(statement, ir.Map) else ())
        cloner.run([statement])
        cloner.buffers.clear()
    return cloner.builder.body


def _segments(body: list[Statement], large_work: int) -> list[Piece]:
    segments: list[Piece] = [[]]
    is_only_loop = sum(not is_pure(statement) for statement in body) == 1
    for statement in body:
        if isinstance(statement, ir.Map) and (is_only_loop or work([statement]) >= large_work):
            segments += [[statement], []]
        else:
            segments[-1].append(statement)
    return segments


class _PieceWriter:
    """A value from an earlier piece is computed again if it can be, and otherwise passed on in a cell."""

    def __init__(self, segments: list[Piece], outside: Collection[Buffer], axes: Sequence[Var]) -> None:
        self._segments, self._axes = segments, axes
        statements = [statement for segment in segments for statement in segment]
        self._written = set(effects(statements).writes)
        self._definers = {value: (n, s) for n, s in enumerate(statements) for value in results(s)}
        self.cells: dict[Value, Buffer] = {}
        self._inputs = [self._find_inputs(segment) for segment in segments]
        touched = Counter(
            buffer
            for segment in segments
            for done in [effects(segment)]
            for buffer in dict.fromkeys([*done.reads, *done.writes])
        )
        self.passed = {
            buffer: Buffer(buffer.dtype, buffer.size * extent(axes), buffer.name)
            for buffer, count in touched.items()
            if count > 1 and buffer not in outside
        }

    def _find_inputs(self, segment: Piece) -> tuple[list[Value], list[Statement]]:
        """The values to load from cells, and the statements to run again."""
        seen = {value for statement in segment for value in results(statement)}
        pending = [used for statement in walk(segment) for used in uses(statement)]
        loaded: dict[tuple[int, int], Value] = {}
        again: dict[int, Statement] = {}
        while pending:
            value = pending.pop()
            if value in seen or value not in self._definers:
                continue
            seen.add(value)
            position, statement = self._definers[value]
            if is_pure(statement) and not (isinstance(statement, ir.Load) and statement.buffer in self._written):
                again[position] = statement
                pending += uses(statement)
            else:
                assert isinstance(value, Value)
                loaded[position, results(statement).index(value)] = value
        values = [loaded[key] for key in sorted(loaded)]
        for value in values:
            self.cells.setdefault(value, Buffer(value.dtype, extent(self._axes), "cell"))
        return values, [again[position] for position in sorted(again)]

    def write(self, number: int) -> Piece:
        cloner = Cloner()
        builder, axes = cloner.builder, cloner.fresh(self._axes)
        point = flat(axes)
        cloner.buffers = {old: (new, point * -old.size) for old, new in self.passed.items()}
        loaded, again = self._inputs[number]
        with builder.map(axes) if axes else nullcontext():
            cloner.values.update({value: builder.load(self.cells[value], point) for value in loaded})
            cloner.run(again)
            for statement in self._segments[number]:
                cloner.run([statement])
                for value in results(statement):
                    if isinstance(value, Value) and value in self.cells:
                        builder.store(self.cells[value], point, cloner.value(value))
        return builder.body
