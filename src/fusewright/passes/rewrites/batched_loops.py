"""Runs a loop over a batch one part at a time, from its first trip to its last.

A part's state then stays in cache, a part whose rows have all finished stops, and tasks share the parts and never meet
between trips. If the parts do not divide the batch, the last starts early and has rows of its own in the results.
The parts of a short loop are the trips of another, which becomes one kernel. Those of a long one are a program each.
"""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fusewright.ir.graph.attributes import SliceDim
from fusewright.ir.graph.config import read_config, spell_config
from fusewright.ir.graph.dtypes import U64
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.queries import has_effects
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, index_type, iota, tensors
from fusewright.ir.graph.trip_counts import position, trip_count
from fusewright.ir.targets import Target
from fusewright.passes.cost import batches as cost
from fusewright.passes.cost import routines
from fusewright.passes.cost.devices import ASSUMED_TRIPS
from fusewright.passes.rewrites import closures
from fusewright.passes.rewrites.batch_axes import Axis, Batch, changing
from fusewright.passes.rewrites.batch_masks import Mask, find_mask
from fusewright.passes.rewrites.copying import Copier
from fusewright.passes.rewrites.graph import Graph, Rules, Runs
from fusewright.passes.rewrites.repetition import repeat, side_by_side

_SLICES = ("slice", "dynamic-slice")


def cut_batches(module: Module, target: Target, rules: Rules, makes_programs: bool) -> Module:
    """Of loops inside one another, the outermost that has a batch is cut."""
    found: dict[Computation, list[_Cut]] = {}
    pending = [module.entry]
    while pending:
        computation = pending.pop()
        for step in (step for step in computation.instructions if step.opcode in ("while", "conditional")):
            if step.opcode == "while" and (cut := _find_cut(step, computation, makes_programs)):
                found.setdefault(computation, []).append(cut)
            else:
                pending += step.called()
    return _Rewriter.run(module, target, rules, lambda computation, _: found.get(computation, ())) if found else module


class _Cut(NamedTuple):
    batch: Batch
    size: int  # the rows in a part
    stacks: dict[int, list[Instruction]]
    is_long: bool = False  # too long for one kernel, so each part runs as a program

    @property
    def parts(self) -> int:
        return -(-self.batch.rows // self.size)

    @property
    def early(self) -> int:
        """The rows of all but the last part."""
        return (self.parts - 1) * self.size

    def rows_of(self, x: Tensor, axis: int, each: int, last: int) -> Tensor:
        """The early rows, and so many from the end. A row has `each` elements along the axis."""
        ending = x.slice(axis, x.dims[axis] - last * each, x.dims[axis])
        return x.slice(axis, 0, self.early * each).join(axis, ending) if self.batch.rows % self.size else x


def _inside(loop: Instruction, runs: int = 1) -> Iterator[tuple[Instruction, int]]:
    """Each instruction, and how often it runs in a trip."""
    for value in (value for part in loop.called() for value in part.instructions):
        yield value, runs
        if value.opcode in ("while", "conditional"):
            yield from _inside(value, runs * (trip_count(value) or ASSUMED_TRIPS) if value.opcode == "while" else runs)


def _find_cut(loop: Instruction, around: Computation, makes_programs: bool) -> _Cut | None:
    shapes, inside, trips = loop.shape.elements, dict(_inside(loop)), trip_count(loop) or ASSUMED_TRIPS
    is_long = cost.is_long(inside)
    if not cost.is_worth_a_look(inside, trips) or has_effects(loop) or (is_long and not makes_programs):
        return None
    stacks, mask = _stacks(loop), find_mask(loop, _results_read(loop, around))
    for seed, axis in _seeds(loop, stacks):
        batch = _find_batch(loop, seed, axis, mask) if shapes[seed].dims[axis] > 1 else None
        if batch and (cut := _long_cut(batch, inside, trips) if is_long else _short_cut(batch, inside, stacks)):
            return cut
    return None


def _short_cut(batch: Batch, inside: Mapping[Instruction, int], stacks: dict[int, list[Instruction]]) -> _Cut | None:
    state = batch.states[batch.loop]
    cut = {n: versions for n, versions in stacks.items() if state[n] is not None}
    whole = {value for versions in cut.values() for value in versions}
    whole.update(x for x in _only_sliced(batch) if position(x) not in state)
    size = cost.rows_in_a_part(batch.rows, batch.axes, inside, whole, bool(cut))
    return _Cut(batch, size, cut) if size else None


def _long_cut(batch: Batch, inside: Mapping[Instruction, int], trips: int) -> _Cut | None:
    """Each part copies its rows of the state, also of what stays as it is, unless only slices read that."""
    loop, sliced = batch.loop, _only_sliced(batch)
    own = (x for part in loop.called() for x in part.instructions if x not in sliced and position(x) is not None)
    copied = {*batch.states[loop], *(x.attrs["index"] for x in own if set(batch.axes.get(x, ())) - {None})}
    copied_bytes = sum(loop.shape.elements[n].byte_size for n in copied)
    size = cost.rows_in_a_program(batch.rows, batch.axes, inside, trips, copied_bytes)
    return _Cut(batch, size, {}, is_long=True) if size else None


def _results_read(loop: Instruction, around: Computation) -> set[int]:
    return {x.attrs["index"] for x in around.instructions if x.operands and x.operands[0] is loop}


def _seeds(loop: Instruction, stacks: dict[int, list[Instruction]]) -> Iterator[tuple[int, int]]:
    """Where in the state to look for a batch. A stack that is read has one in the rows that its slices go across."""
    shapes, body = loop.shape.elements, loop.attrs["body"]
    by_size = sorted(changing(loop), key=lambda n: -shapes[n].size)
    sliced = {value.operands[0] for value in body.instructions if value.opcode in _SLICES}
    for number in [n for n in by_size if not sliced.isdisjoint(stacks.get(n, ()))][:1]:
        whole, part = shapes[number].dims, stacks[number][0].operands[1].shape.dims
        yield from ((number, axis) for axis in range(len(whole)) if part[axis + 1 :] != whole[axis + 1 :])
    for number in [n for n in by_size if n not in stacks][:1]:
        yield from ((number, axis) for axis in range(shapes[number].rank))


def _find_batch(loop: Instruction, seed: int, axis: int, mask: Mask | None) -> Batch | None:
    shapes, rows = loop.shape.elements, loop.shape.elements[seed].dims[axis]
    batch = Batch(loop, rows, mask if mask and rows in mask.value.shape.dims else None)
    if not batch.cut_state(seed, axis):
        return None
    for number in changing(loop):
        options: list[Axis] = [n for n, size in enumerate(shapes[number].dims) if size == batch.rows]
        if number not in batch.states[loop] and not any(batch.cut_state(number, each) for each in [*options, None]):
            return None
    return batch if batch.finished_rows_rest() else None


def _stacks(loop: Instruction) -> dict[int, list[Instruction]]:
    """The arrays that a loop only takes and puts slices of, as a scan does its outputs, each with all its versions.

    Nothing reads one version after the next has been made, which would take a copy.
    """
    body = loop.attrs["body"]
    tested = {position(x) for value in loop.attrs["condition"].instructions for x in value.operands}
    uses = Counter(x for value in body.instructions for x in value.operands[value.opcode in _SLICES :])
    last_users = {x: value for value in body.instructions for x in value.operands}
    found = {}
    for number, value in enumerate(body.root.operands):
        versions = [value]
        while value.opcode == "dynamic-update-slice" and last_users[value.operands[0]] is value:
            versions.append(value := value.operands[0])
        if versions[1:] and position(value) == number and number not in tested and all(uses[x] == 1 for x in versions):
            found[number] = versions
    return found


def _only_sliced(batch: Batch) -> set[Instruction]:
    """The outermost loop's state that nothing but a slice reads."""
    values = [value for part in batch.loop.called() for value in part.instructions if value is not part.root]
    read = {x for value in values for x in value.operands[value.opcode == "dynamic-slice" :]}
    return {value for value in values if position(value) is not None and value not in read}


class _Rewriter(Copier[_Cut]):
    def rewrite(self, found: Sequence[_Cut]) -> None:
        cuts = {cut.batch.loop: cut for cut in found}
        results: dict[Instruction, list[Instruction]] = {}
        for value in self._old.instructions:
            if value in cuts:
                results[value] = self._in_parts(cuts[value])
            elif value.opcode == "get-tuple-element" and value.operands[0] in results:
                self._new[value] = results[value.operands[0]][value.attrs["index"]]
            else:
                self._copy(value)

    def _in_parts(self, cut: _Cut) -> list[Instruction]:
        graph, batch = self._graph, cut.batch
        graph.origin = loop = batch.loop
        starts = tensors(graph, (self._new[x] for x in loop.operands[0].operands))
        axes, read = batch.states[loop], _results_read(loop, self._old)
        if batch.mask:
            starts[batch.mask.place] &= _first_test(graph, loop, starts).spread(batch.mask.value.shape.dims)
        kept = [n for n in sorted(axes) if n in read or n in cut.stacks]
        for n, x in zip(kept, (_as_programs if cut.is_long else _as_trips)(graph, cut, starts, kept)):
            if (axis := axes[n]) is None:
                starts[n] = x.slice(0, 0, 1).reshape(*x.dims[1:])
            else:
                starts[n] = cut.rows_of(x, axis, starts[n].dims[axis] // batch.rows, batch.rows - cut.early)
        return [x.node for x in starts]


def _as_trips(graph: Graph, cut: _Cut, starts: Sequence[Tensor], kept: Sequence[int]) -> list[Tensor]:
    """The final state of every part, one after another along the batch, or along a new first axis if it has none."""
    axes, rows = cut.batch.states[cut.batch.loop], cut.batch.rows

    def widened(n: int) -> Tensor:
        x, axis = starts[n], axes[n]
        if axis is None:
            return x.like(0).spread((cut.parts, *x.dims))
        if n in cut.stacks and (x.node.opcode != "broadcast" or axis in x.node.attrs["dimensions"]):
            return cut.rows_of(x, axis, x.dims[axis] // rows, cut.size)
        dims = _with(x.dims, axis, x.dims[axis] // rows * cut.parts * cut.size)
        if n in cut.stacks:
            return Tensor(graph, x.node.operands[0]).spread(dims, x.node.attrs["dimensions"])
        return x.like(0).spread(dims)

    def step(number: Tensor, *results: Tensor) -> list[Tensor]:
        part = _Part(graph, cut, number, starts)
        each = zip(kept, results, part.run(kept, dict(zip(kept, results))))
        return [final if n in cut.stacks else part.store(result, axes[n], final) for n, result, final in each]

    return repeat(graph, cut.parts, [widened(n) for n in kept], step)


def _as_programs(graph: Graph, cut: _Cut, starts: Sequence[Tensor], kept: Sequence[int]) -> list[Tensor]:
    """The same."""

    def joined(x: Tensor, axis: Axis) -> Tensor:
        return x if axis is None else x.move(0, axis).reshape(*_with(x.dims[1:], axis, cut.parts * x.dims[1 + axis]))

    finals = side_by_side(graph, cut.parts, lambda number: _Part(graph, cut, number, starts).run(kept, {}))
    return [joined(x, cut.batch.states[cut.batch.loop][n]) for n, x in zip(kept, finals)]


def _first_test(graph: Graph, loop: Instruction, starts: Sequence[Tensor]) -> Tensor:
    new: dict[Instruction, Any] = {}
    for old in loop.attrs["condition"].instructions:
        if old.opcode == "parameter":
            new[old] = [x.node for x in starts]
        elif old.opcode == "get-tuple-element":
            new[old] = new[old.operands[0]][old.attrs["index"]]
        else:
            new[old] = graph.emit(old.opcode, old.shape, [new[x] for x in old.operands], old.attrs)
    return Tensor(graph, new[loop.attrs["condition"].root])


_Given = Callable[[int, Axis], Instruction]  # an element of a tuple, cut along that axis


class _Part:
    """Writes the loop for the rows of the part with this `number`."""

    def __init__(self, graph: Graph, cut: _Cut, number: Tensor, starts: Sequence[Tensor]) -> None:
        self._graph, self._cut, self._batch, self._number, self._starts = graph, cut, cut.batch, number, starts
        self._slot = number.convert(index_type(max(x.node.shape.size for x in starts) * 2)) * cut.size
        self._first = self._slot.op("minimum", cut.batch.rows - cut.size)
        self._stacked = {value for versions in cut.stacks.values() for value in versions}

    def run(self, wanted: Sequence[int], stacks: Mapping[int, Tensor]) -> list[Tensor]:
        def given(number: int, axis: Axis) -> Instruction:
            return stacks[number].node if number in self._cut.stacks else self._window(self._starts[number], axis)

        final, axes = self._loop(self._batch.loop, given), self._batch.states[self._batch.loop]
        self._graph.origin = self._batch.loop
        return [Tensor(self._graph, final(n, axes[n])) for n in wanted]

    def store(self, whole: Tensor, axis: Axis, part: Tensor) -> Tensor:
        if axis is None:
            return whole.put(0, self._number, part)
        starts = [self._slot.like(0)] * whole.rank
        starts[axis] = self._slot * (part.dims[axis] // self._cut.size)
        return whole.apply("dynamic-update-slice", part, *starts)

    def _window(self, x: Tensor, axis: Axis) -> Instruction:
        if axis is None:
            return x.node
        each = x.dims[axis] // self._batch.rows
        return x.window(axis, self._first * each, self._cut.size * each).node

    def _loop(self, loop: Instruction, given: _Given) -> _Given:
        graph, axes = self._graph, dict(sorted(self._batch.states[loop].items()))
        stacks = self._cut.stacks if loop is self._batch.loop else {}
        narrow = {
            n: axis
            for n, axis in axes.items()
            if axis is not None and n not in stacks and cost.keeps_rows_last(loop.shape.elements[n], axis)
        }

        def turned(values: Iterable[Instruction], back: bool = False) -> list[Instruction]:
            """Narrow rows are carried with the batch as their last axis, where vectors can load them."""
            state = dict(zip(axes, tensors(graph, values)))
            for n, axis in narrow.items():
                state[n] = state[n].move(state[n].rank - 1, axis) if back else state[n].move(axis, state[n].rank - 1)
            return [x.node for x in state.values()]

        inits = turned(given(n, axis) for n, axis in axes.items())

        def write(computation: Computation, wanted: list[tuple[Instruction, Axis]], runs: Runs) -> closures.Open:
            with graph.region(repeats=True, runs=runs) as region:
                carried = closures.placeholders(graph, [x.shape for x in inits])
                state = dict(zip(axes, turned(carried, back=True)))
                new = self._values(computation, lambda n, axis: state.get(n) or given(n, axis))
                results = [new[each] for each in wanted]
                if runs is not Runs.SURELY:
                    results = turned(results)
                else:
                    tests = (x.reduce("or", False, *range(x.rank)) if x.dims else x for x in tensors(graph, results))
                    results = [functools.reduce(operator.and_, tests).node]
            return closures.Open(computation.name, region, carried, results)

        body = loop.attrs["body"]
        test = write(loop.attrs["condition"], self._batch.tests[loop], Runs.SURELY)
        step = write(body, [(body.root.operands[n], axis) for n, axis in axes.items()], Runs.PERHAPS)
        graph.origin = loop
        final = dict(zip(axes, turned(closures.close_loop(graph, test, step, inits), back=True)))
        return lambda number, axis: final.get(number) or given(number, axis)

    def _values(self, computation: Computation, given: _Given) -> dict[tuple[Instruction, Axis], Any]:
        new: dict[tuple[Instruction, Axis], Any] = {}
        steps: dict[Instruction, _Given] = {}

        def elements_of(whole: Instruction) -> _Given:
            return lambda number, axis: new[whole.operands[number], axis]

        for old in computation.instructions:
            self._graph.origin = old
            if old in self._batch.states:
                steps[old] = self._loop(old, elements_of(old.operands[0]))
            elif old in self._batch.results:
                steps[old] = self._choice(old, new[old.operands[0], None], [*map(elements_of, old.operands[1:])])
            for axis, operand_axes in self._batch.axes.get(old, {}).items():
                if old.opcode != "get-tuple-element":
                    new[old, axis] = self._op(
                        old, axis, operand_axes, [new[x] for x in zip(old.operands, operand_axes)]
                    )
                elif (source := old.operands[0]).opcode == "parameter" or source in steps:
                    new[old, axis] = steps.get(source, given)(old.attrs["index"], axis)
                else:
                    new[old, axis] = new[source, axis][old.attrs["index"]]
        return new

    def _choice(self, choice: Instruction, selector: Instruction, operands: Sequence[_Given]) -> _Given:
        graph, wanted, cases = self._graph, self._batch.results[choice], []
        for case, given in zip(choice.called(), operands):
            with graph.region(repeats=False) as region:
                new = self._values(case, given)
            cases.append(closures.Open(case.name, region, [], [new[case.root.operands[n], axis] for n, axis in wanted]))
        graph.origin = choice
        results = dict(zip(wanted, closures.close_conditional(graph, selector, cases)))
        return lambda number, axis: results[number, axis]

    def _op(self, op: Instruction, axis: Axis, operand_axes: Sequence[Axis], operands: list[Instruction]) -> Any:
        graph, attrs = self._graph, dict(op.attrs)
        if axis is None:
            return graph.emit(op.opcode, op.shape, operands, attrs)
        each = next(iter(op.shape.leaves())).dims[axis] // self._batch.rows
        size = each * self._cut.size
        whole = (each * self._batch.rows,)  # which a routine's workspace lacks
        shapes = [
            Shape(x.dtype, _with(x.dims, axis, size)) if x.dims[axis:][:1] == whole else x for x in op.shape.leaves()
        ]
        match op.opcode:
            case "constant":
                return self._window(Tensor(graph, graph.constant(op.shape.dtype, attrs["value"])), axis)
            case "iota" if attrs["iota_dimension"] == axis:
                numbers = iota(graph, self._first.dtype, shapes[0].dims, axis) + self._first * each
                return numbers.convert(op.shape.dtype).node
            case "slice":
                attrs["slice"] = _with(attrs["slice"], axis, SliceDim(0, size))
                if op.operands[0] in self._stacked:
                    operands = [Tensor(graph, operands[0]).window(axis, self._slot * each, size).node]
            case "gather" if operand_axes[1] is None and operand_axes[0] is not None:
                attrs["slice_sizes"] = _with(attrs["slice_sizes"], operand_axes[0], size)
            case "custom-call":
                settings = {**read_config(attrs["backend_config"]), routines.WHOLE_BATCH: routines.whole_batch(op)}
                attrs["backend_config"] = spell_config(settings)
            case "dynamic-slice":
                attrs["dynamic_slice_sizes"], x = shapes[0].dims, op.operands[0]
                if x in self._stacked:
                    operands[1:] = self._corner(operands[1:], axis, self._slot * each)
                elif operand_axes[0] is None:
                    start = Tensor(graph, operands[1 + axis]).op("maximum", 0).convert(U64)
                    start = start.op("minimum", x.shape.dims[axis] - op.shape.dims[axis]).convert(self._first.dtype)
                    operands[1:] = self._corner(operands[1:], axis, start + self._first * each)
                elif self._is_invariant(x):  # it is read where it lies
                    whole = self._starts[x.attrs["index"]].node
                    operands = [whole, *self._corner(operands[1:], axis, self._first * each)]
            case "dynamic-update-slice" if op in self._stacked:
                return graph.op(op.opcode, *operands[:2], *self._corner(operands[2:], axis, self._slot * each))
        return graph.emit(op.opcode, Shape.tuple_of(shapes) if op.shape.is_tuple else shapes[0], operands, attrs)

    def _is_invariant(self, value: Instruction) -> bool:
        batch, number = self._batch, position(value)
        is_outermost = number is not None and batch.owners[value.operands[0]] is batch.loop
        return is_outermost and number not in batch.states[batch.loop]

    def _corner(self, starts: Sequence[Instruction], axis: int, start: Tensor) -> list[Instruction]:
        dtype = start.dtype if starts[0].shape.dtype.bits < start.dtype.bits else starts[0].shape.dtype
        return [x.convert(dtype).node for x in _with(tensors(self._graph, starts), axis, start)]


def _with(items: Sequence[Any], number: int, item: Any) -> tuple[Any, ...]:
    return (*items[:number], item, *items[number + 1 :])
