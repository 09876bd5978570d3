"""One program for all the devices of a process, over their stacked values.

Devices meet at collectives and at the edges of maps. What each does alone between two meetings becomes one function,
and one call runs it for all of them, so that they need neither a thread each nor a barrier. Only a loop or a branch
that holds a meeting is taken by all together.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from fusewright.frontend.sharding import ENTER
from fusewright.frontend.sharding.flat import Flat, Holds, Leaf, Node, Program
from fusewright.frontend.sharding.phases import Phases, nodes_for
from fusewright.frontend.sharding.rewriter import Placed, Region, Rewriter, Values, branch_operands
from fusewright.frontend.sharding.stacks import Rows, Stack, finest, members
from fusewright.frontend.sharding.widening import is_chain_of_products, widened
from fusewright.ir.definitions.each_device import call_for_each, loop_for_each
from fusewright.ir.graph.devices import rank_groups
from fusewright.ir.graph.dtypes import PRED, S32, U32
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Devices
from fusewright.ir.graph.ops.traits import COLLECTIVES
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, Tensor, constant, iota, tensors


def entry_of_all_devices(program: Program) -> Computation:
    shapes = program.argument_shapes
    return _AllDevices(program, Composer(program.entry.root)).entry(shapes, [None] * len(shapes))


class _Diverges(Exception):
    """A loop's test may differ from one device to another."""


class _OneDevice(Rewriter):
    """Its context is the device's number."""

    opened = Holds.DEVICE_ID

    def op(self, node: Node, inputs: Values) -> Values:
        return self.context if node.op.opcode == "partition-id" else super().op(node, inputs)


class _AllDevices(Rewriter):
    """Its context is empty, or else says which devices are still in the loop or the branch that is being written."""

    def __init__(self, program: Program, composer: Composer) -> None:
        super().__init__(program, composer)
        self._count = program.devices.partitions
        self._all_differ = tuple(range(self._count))

    def join(self, first: Rows | None, second: Rows | None) -> Rows | None:
        both = finest([first, second])
        return first if both == finest([first]) else both

    def convert(self, value: Placed, layout: Rows | None) -> Placed:
        return Placed(self._stack(value).held_by(members(layout)).node, layout) if layout else value

    def run(self, flat: Flat, values: dict[Leaf, Placed]) -> None:
        if is_chain_of_products(flat) and not self.context:
            self._run_widened(flat, values)
        else:
            self._run_in_segments(flat, values)

    def _run_widened(self, flat: Flat, values: dict[Leaf, Placed]) -> None:
        for node in flat.nodes:
            inputs, self.composer.origin = [values[leaf] for leaf in node.inputs], node.op
            if Holds.MEETING in node.holds or not (layout := self._layout_of(node, (x.layout for x in inputs))):
                self.apply(node, values)
                continue
            operands = [self.tensor(self.convert(x, x.layout and layout)) for x in inputs]
            if not node.holds and (made := widened(node, operands, max(layout) + 1)) is not None:
                values[node.outputs[0]] = Placed(made.node, layout)
            else:
                self._segment([node], layout, set(node.outputs), values)
                self._give_tokens(node, values)

    def _layout_of(self, node: Node, given: Iterable[Rows | None]) -> Rows | None:
        return self._all_differ if node.is_inside and node.holds else finest(given)

    def _run_in_segments(self, flat: Flat, values: dict[Leaf, Placed]) -> None:
        phases = Phases(flat)
        layouts: dict[Leaf, Rows | None] = {}  # of what the devices compute alone
        for alone, meetings in phases:
            segments: dict[Rows, list[Node]] = defaultdict(list)
            for node in alone:
                given = (values[leaf].layout if leaf in values else layouts[leaf] for leaf in node.inputs)
                if (layout := self._layout_of(node, given)) is None:
                    self.apply(node, values)
                elif _only_reshapes(node) and (value := values.get(node.inputs[0])):
                    array = self.tensor(value).reshape(value.node.shape.dims[0], *node.outputs[0].shape.dims)
                    values[node.outputs[0]] = Placed(array.node, value.layout)
                else:
                    layout = finest([layout, *(mask.layout for mask in self.context)]) or layout
                    segments[layout].append(node)
                    layouts.update((leaf, layout) for leaf in node.outputs)
                    self._give_tokens(node, values)
            wanted = phases.wanted(segments.values())
            for layout in sorted(segments, key=max):  # one may need another whose devices share more rows
                self._segment(segments[layout], layout, wanted, values)
            for node in meetings:
                self.apply(node, values)

    def op(self, node: Node, inputs: Values) -> Values:
        if node.op.opcode in COLLECTIVES:
            groups = rank_groups(node.op, Devices(partitions=self._count))
            return [self._stack(x).collective(node.op, groups).placed() for x in inputs]
        if node.sharding and node.holds and inputs[0].node.shape.is_array:
            return [self._edge(node, self._stack(*inputs)).placed()]
        return super().op(node, inputs)

    def _edge(self, node: Node, stack: Stack) -> Stack:
        assert node.sharding
        pieces, _, unreduced, reduction = node.sharding
        if node.mark == ENTER:
            stack = stack.split(pieces) if pieces else stack
            if unreduced and reduction == "add":  # the first of each group stands for the sum
                firsts = {group[0] for group in unreduced}
                stack = stack.fetch([device if device in firsts else None for device in self._all_differ])
            return stack
        if unreduced:
            stack = stack.reduce(unreduced, stack.array.combiner(reduction))
        if node.is_inside:
            return stack.assemble(pieces) if pieces else stack
        return stack.assemble(pieces._replace(groups=pieces.groups[:1])) if pieces else stack.fetch([0] * self._count)

    def _segment(self, own: list[Node], layout: Rows, wanted: set[Leaf], values: dict[Leaf, Placed]) -> None:
        results = [leaf for node in own for leaf in node.outputs if leaf in wanted and leaf.shape.is_array]
        nodes, taken = nodes_for(results, own)
        if not nodes:
            return
        holds = functools.reduce(Holds.__or__, (node.holds for node in nodes))
        arrays = [leaf for leaf in taken if leaf.shape.is_array]
        self.composer.origin = max(nodes, key=lambda node: node.op.opcode in ("while", "dot", "convolution")).op

        def write(inner: Composer, device: Instruction, *parameters: Instruction) -> list[Instruction]:
            one = _OneDevice(self.program, inner)
            one.context = [Placed(device)]
            known = {leaf: _zeros(inner, leaf.shape) for leaf in taken if not leaf.shape.is_array}
            known.update(zip(arrays, map(Placed, parameters)))

            def work(given: Values) -> Values:
                here = dict(zip(known, given))
                one.run(Flat([], nodes, []), here)
                return [here[leaf] for leaf in results]

            def rest(given: Values) -> Values:
                return [_zeros(one.composer, leaf.shape) for leaf in results]

            given = list(known.values())
            made = one.choose(Placed(parameters[-1]), [work, rest], [given, []]) if self.context else work(given)
            return [x.node for x in made]

        operands = [Placed(iota(self.composer, U32, [self._count]).node, self._all_differ)]
        operands += [*(values[leaf] for leaf in arrays), *self.context]
        shapes = [Shape(x.node.shape.dtype, x.node.shape.dims[bool(x.layout) :]) for x in operands]
        rows = np.array([[x.layout[device] if x.layout else 0 for x in operands] for device in members(layout)])
        function = self.composer.function(shapes, write)
        composer, given = self.composer, [x.node for x in operands]
        if Holds.RANDOM in holds:  # a random key cannot be passed into a call
            made = loop_for_each(composer, function, [constant(composer, S32, rows), *tensors(composer, given)])
        else:
            made = call_for_each(composer, function, rows, given, Holds.EFFECTS in holds)
        values.update((leaf, Placed(x.node, layout)) for leaf, x in zip(results, made))

    def loop(self, node: Node, inputs: Values) -> Values:
        test, step = self.regions(node)

        def agreed_test(state: Values) -> Values:
            (goes_on,) = test(state)
            if goes_on.layout:
                raise _Diverges
            return [goes_on]

        def masked_step(carried: Values) -> Values:
            goes_on, *state = carried
            with self._only(goes_on):
                state = self._select(goes_on, step(state), state)
                return [self._narrowed(*test(state)), *state]

        try:
            return self.repeat(inputs, agreed_test, step)
        except _Diverges:
            start = [self._narrowed(*test(inputs)), *inputs]
            return self.repeat(start, lambda carried: [self._any(carried[0])], masked_step)[1:]

    def branch(self, node: Node, inputs: Values) -> Values:
        """If the devices may choose differently, each branch runs for those that chose it."""
        if not inputs[0].layout:
            return super().branch(node, inputs)
        selector, last = self.tensor(inputs[0]), len(node.op.operands) - 2
        number = selector.select(constant(self.composer, S32, 0), 1) if selector.dtype is PRED else selector
        number = ((number < 0) | (number > last)).select(last, number)
        results = [_zeros(self.composer, leaf.shape) for leaf in node.outputs]
        for case, (region, operands) in enumerate(zip(self.regions(node), branch_operands(node, inputs))):
            chose = self._narrowed(Placed(number.equal(case).node, inputs[0].layout))
            taken = functools.partial(self._masked_branch, region, len(results))
            results = self.choose(self._any(chose), [taken, list], [[chose, *results, *operands], results])
        return results

    def _masked_branch(self, region: Region, count: int, given: Values) -> Values:
        chose, earlier, operands = given[0], given[1 : 1 + count], given[1 + count :]
        with self._only(chose):
            return self._select(chose, region(operands), earlier)

    @contextmanager
    def _only(self, mask: Placed) -> Iterator[None]:
        before, self.context = self.context, [mask]
        yield
        self.context = before

    def _narrowed(self, mask: Placed) -> Placed:
        """False too for the devices that are not here at all."""
        (first, *rest), layout = self._alike([mask, *self.context])
        return Placed(functools.reduce(Tensor.__and__, rest, first).node, layout)

    def _any(self, mask: Placed) -> Placed:
        return Placed(self._stack(mask).held_by(self._all_differ).reduce("or", False, 0).node)

    def _select(self, mask: Placed, chosen: Values, others: Values) -> Values:
        def select(first: Placed, second: Placed) -> Placed:
            if first is second or not first.node.shape.is_array:
                return first
            (flags, *both), layout = self._alike([mask, first, second])
            return Placed(flags.spread(both[0].dims, range(flags.rank)).select(*both).node, layout)

        return list(map(select, chosen, others))

    def _alike(self, values: Sequence[Placed]) -> tuple[list[Tensor], Rows | None]:
        layout = finest(x.layout for x in values)
        return [self.tensor(self.convert(x, layout)) for x in values], layout

    def _stack(self, value: Placed) -> Stack:
        return Stack.of(self.composer, value, self._count)

    def _give_tokens(self, node: Node, values: dict[Leaf, Placed]) -> None:
        values.update((leaf, _zeros(self.composer, leaf.shape)) for leaf in node.outputs if not leaf.shape.is_array)


def _zeros(composer: Composer, shape: Shape) -> Placed:
    """Or a new token."""
    if not shape.is_array:
        return Placed(composer.add("after-all"))
    return Placed(constant(composer, shape.dtype, 0).spread(shape.dims).node)


def _only_reshapes(node: Node) -> bool:
    if node.op.opcode not in ("reshape", "broadcast") or node.op.shape.size != node.inputs[0].shape.size:
        return False
    axes: Iterable[int] = node.op.attrs.get("dimensions") or ()
    return list(axes) == sorted(axes)
