"""The walk that inlines calls, flattens tuples, and hands every other instruction to the rules."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusewright.errors import Error
from fusewright.ir.definitions import each_device
from fusewright.ir.definitions.sparse import CSR_PRODUCT, is_csr_product, is_plain_csr_product
from fusewright.ir.definitions.substitution import define
from fusewright.ir.graph.dtypes import TOKEN, U32
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.metadata import Metadata, called_from
from fusewright.ir.graph.modules import ONE_DEVICE, Devices, Module
from fusewright.ir.graph.ops.traits import ELEMENTWISE, VIEWS
from fusewright.ir.graph.queries import has_effects, splat
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.program import calls
from fusewright.ir.targets import CpuTarget, Target
from fusewright.passes.cost import routines as routine_cost
from fusewright.passes.rewrites import (
    barriers,
    batching,
    closures,
    collectives,
    layouts,
    sinking,
    threefry_loops,
    unrolling,
)
from fusewright.passes.rewrites.graph import Graph, Rules, Runs, Tree, leaves, nest
from fusewright.passes.rewrites.rules import RulesWithout
from fusewright.runtime import custom_calls, host_calls

_CALLEE = {"call": "to_apply", "fusion": "calls"}
_FEEDS = ("infeed", "outfeed")
_PLAIN = ELEMENTWISE | VIEWS  # which take arrays and call nothing
_IDENTITIES = frozenset({"copy", "add-dependency", "domain"})


def normalize(module: Module, target: Target, without: Collection[str] = ()) -> Module:
    """The same program in normal form. Its entry takes the parameters' leaves and returns a tuple of the result's."""
    devices = module.devices or ONE_DEVICE
    module = define(module, kept=lambda call: isinstance(target, CpuTarget) and _cpu_takes_whole(call, without))
    rules = RulesWithout(without)
    walk = _Walk(rules, target, devices, without)
    entry = walk.function(module.entry, is_entry=True)
    ranks = Devices(devices.size)  # as exchanges number them
    if ranks.size > 1:
        entry = batching.join_all_reduces(Module(module.name, entry))
        rules["all-reduce"] = [collectives.expand_all_reduce]
    if walk.exposed_invariants or ranks.size > 1:
        entry = _Walk(rules, target, ranks, without).function(entry, is_entry=True)
    if entry.callees and "sink-totals" not in without and (sunk := sinking.sink_totals(entry)) is not entry:
        entry = _Walk(rules, target, ranks, without).function(sunk, is_entry=True)
    return Module(module.name, entry, ranks if ranks.size > 1 else None)


def _cpu_takes_whole(call: Instruction, without: Collection[str]) -> bool:
    if call.attrs["custom_call_target"] == calls.EACH_DEVICE:
        return "side-by-side" not in without
    return "sparse-rows" not in without and is_plain_csr_product(call) and routine_cost.goes_by_rows(call)


@dataclass(eq=False, repr=False)
class _Frame:
    """A computation that is being inlined."""

    computation: Computation
    arguments: Sequence[Tree]
    site: Metadata | None  # of the innermost call or loop around it that has a source line
    caller: Instruction | None = None
    label: str | None = None  # the name of the fusion that it is part of
    values: dict[Instruction, Tree] = field(default_factory=dict)
    remaining: Iterator[Instruction] = field(init=False)

    def __post_init__(self) -> None:
        self.remaining = iter(self.computation.instructions)


class _Walk:
    def __init__(self, rules: Rules, target: Target, devices: Devices, without: Collection[str]) -> None:
        self._without = without
        self._rules = rules
        self._target = target
        self._devices = devices
        self._functions: dict[Computation, Computation] = {}
        self.exposed_invariants = False  # some loop state turned out, once calls were inlined, never to change

    def function(self, computation: Computation, is_entry: bool = False) -> Computation:
        """Rewrite a computation that uses nothing around it: the entry, a combiner or a comparator."""
        if computation not in self._functions:
            graph = Graph(self._rules, self._target, computation.root, self._devices, self._without)
            graph.is_combiner = not is_entry
            flat: list[Instruction] = []
            arguments = []
            for parameter in computation.parameters:
                graph.origin = parameter
                first = len(flat)
                for shape in parameter.shape.logical().leaves():
                    flat.append(graph.add(graph.plain("parameter", shape, number=len(flat))))
                known = (
                    leaf if closures.holds_data(leaf.shape) else graph.nothing(leaf.shape) for leaf in flat[first:]
                )
                arguments.append(nest(parameter.shape, known))
            result = self._inline(graph, computation, arguments, None)
            graph.origin = computation.root
            self._functions[computation] = graph.finish(computation.name, (result,) if is_entry else result)
        return self._functions[computation]

    def _inline(self, graph: Graph, computation: Computation, arguments: Sequence[Tree], site: Metadata | None) -> Tree:
        stack = [_Frame(computation, arguments, site)]
        while True:
            frame = stack[-1]
            values = frame.values
            for instruction in frame.remaining:
                operands = [values[operand] for operand in instruction.operands]
                if instruction.opcode == "parameter":
                    values[instruction] = frame.arguments[instruction.attrs["number"]]
                elif attribute := _CALLEE.get(instruction.opcode):
                    label = frame.label or (instruction.name if instruction.opcode == "fusion" else None)
                    site = called_from(instruction.metadata, frame.site)
                    stack.append(_Frame(instruction.attrs[attribute], operands, site, instruction, label))
                    break
                else:
                    graph.origin = _origin(instruction, frame) if frame.site or frame.label else instruction
                    values[instruction] = self._rewrite(graph, instruction, operands)
            else:
                stack.pop()
                if frame.caller is None:
                    return values[frame.computation.root]
                stack[-1].values[frame.caller] = values[frame.computation.root]

    def _rewrite(self, graph: Graph, instruction: Instruction, operands: list[Any]) -> Tree:
        opcode, attrs = instruction.opcode, instruction.attrs
        if opcode in _PLAIN:
            return self._plain(graph, instruction, operands)
        result: Tree
        if opcode == "tuple":
            result = tuple(operands)
        elif opcode == "get-tuple-element":
            result = operands[0][attrs["index"]]
        elif opcode in _IDENTITIES or (opcode == "custom-call" and custom_calls.is_identity(instruction)):
            result = operands[0]
        elif opcode == "opt-barrier":
            result = nest(instruction.shape, iter(barriers.pass_barrier(graph, leaves(operands[0]))))
        elif opcode == "copy-start":
            result = (operands[0], operands[0], graph.full(instruction.shape.elements[2], 0))
        elif opcode == "copy-done":
            result = operands[0][0]
        elif opcode == "after-all":
            result = graph.nothing(instruction.shape)
        elif opcode in _FEEDS:
            result = _flat_feed(graph, instruction, operands)
        elif opcode == "custom-call" and attrs["custom_call_target"] == calls.EACH_DEVICE:
            function = self.function(each_device.function_of(instruction), is_entry=True)
            result = graph.emit(opcode, instruction.shape, operands, {**attrs, "called_computations": (function,)})
        elif is_csr_product(instruction):
            result = graph.op(opcode, *operands, shape=instruction.shape.logical(), custom_call_target=CSR_PRODUCT)
        elif opcode == "custom-call" and (call := host_calls.describe(instruction)).is_typed:
            result = layouts.lay_out_call(graph, instruction, leaves(tuple(operands)), call.aliases)
        elif opcode == "bitcast":
            result = layouts.expand_bitcast(graph, operands[0], instruction.operands[0].shape, instruction.shape)
        elif opcode == "while":
            result = self._loop(graph, instruction, operands[0])
        elif opcode == "conditional":
            result = self._conditional(graph, instruction, operands[0], operands[1:])
        else:
            if attrs and any(isinstance(value, Computation) for value in attrs.values()):
                attrs = {key: self.function(v) if isinstance(v, Computation) else v for key, v in attrs.items()}
                _refuse_feeds(instruction, attrs)
            shape = instruction.shape.logical()
            if not shape.is_tuple:
                return graph.emit(opcode, shape, leaves(tuple(operands)), attrs)
            flat = graph.emit(opcode, Shape.tuple_of(shape.leaves()), leaves(tuple(operands)), attrs)
            result = nest(shape, iter(leaves(flat)))
        return result

    def _plain(self, graph: Graph, op: Instruction, operands: list[Instruction]) -> Tree:
        """Equal lines, and the calls of one function, share their attributes. The rules see only the first.

        The source outlives the walk, so no id is used twice.
        """
        key, known = (op.opcode, id(op.shape), id(op.attrs), *operands), graph.innermost.rewritten
        if key not in known or "cse" in self._without:
            if op.opcode == "constant":
                known[key] = _literal(graph, op.shape, op.attrs["value"])
            else:
                known[key] = graph.emit(op.opcode, op.shape.logical(), operands, op.attrs)
        return known[key]

    def _loop(self, graph: Graph, loop: Instruction, start: Tree) -> Tree:
        origin = graph.origin
        condition, body = loop.attrs["condition"], loop.attrs["body"]
        trips = 0 if "unroll" in self._without else unrolling.trips_to_unroll(loop, leaves(start))
        if (
            not trips
            and self._may_be_threefry(loop)
            and (end := threefry_loops.final_state(graph, loop, leaves(start)))
        ):
            return tuple(end)
        runs = None  # whether it takes another trip, if that can be asked beforehand
        for trip in range(trips + 1 if _may_ask_again(condition) else 0):
            (runs,) = leaves(self._inline(graph, condition, [start], origin.metadata))
            if (known := splat(runs)) is not None and not known:
                return start
            if known is None or trip == trips:
                break
            start = self._inline(graph, body, [start], origin.metadata)
        inits = leaves(start)
        fixed = _passed_through(body)
        changing = [n for n, init in enumerate(inits) if not fixed[n] and closures.holds_data(init.shape)]

        def state(values: Sequence[Instruction]) -> Tree:
            replaced = dict(zip(changing, values))
            return nest(loop.shape, (replaced.get(n, init) for n, init in enumerate(inits)))

        def write(computation: Computation, chance: Runs = Runs.SURELY) -> closures.Open:
            with graph.region(repeats=True, runs=chance) as region:
                graph.origin = origin
                carried = closures.placeholders(graph, [inits[n].shape for n in changing])
                results = leaves(self._inline(graph, computation, [state(carried)], origin.metadata))
            return closures.Open(computation.name, region, carried, results)

        test, guard = write(condition), None
        if runs is None or splat(runs) is not None:
            step = write(body, Runs.PERHAPS if runs is None else Runs.SURELY)
        else:
            with graph.region(repeats=True, runs=graph.chance_of(runs)) as before:
                step, guard = write(body), closures.Guard(before, runs)
        # What every trip sets to what it started as never changes.
        step.results = [
            old if step.results[n] is inits[n] else step.results[n] for n, old in zip(changing, step.carried)
        ]
        self.exposed_invariants |= any(new is old for new, old in zip(step.results, step.carried))
        graph.origin = origin
        return state(closures.close_loop(graph, test, step, [inits[n] for n in changing], guard))

    def _may_be_threefry(self, loop: Instruction) -> bool:
        """Its state has two tables of rotations. Only the CPU's emitter shares the rounds of the two words."""
        is_wanted = "unroll" not in self._without and isinstance(self._target, CpuTarget)
        return is_wanted and loop.shape.depth == 1 and loop.shape.elements.count(Shape(U32, [4])) >= 2

    def _conditional(self, graph: Graph, choice: Instruction, selector: Instruction, operands: list[Tree]) -> Tree:
        origin = graph.origin
        computations = choice.attrs["branch_computations"]
        if (known := splat(selector)) is not None and "simplify" not in self._without:
            number = int(not known) if known.dtype == bool else int(known)
            number = number if 0 <= number < len(computations) else -1
            return self._inline(graph, computations[number], [operands[number]], origin.metadata)
        branches = []
        for computation, operand in zip(computations, operands):
            with graph.region(repeats=False) as region:
                results = leaves(self._inline(graph, computation, [operand], origin.metadata))
            branches.append(closures.Open(computation.name, region, [], results))
        graph.origin = origin
        return nest(choice.shape, iter(closures.close_conditional(graph, selector, branches)))


def _may_ask_again(condition: Computation) -> bool:
    """Not if it has an effect, and not if it holds loops, each level of which would double the code."""
    inside = (op for part in Module(condition.name, condition).computations() for op in part.instructions)
    return not any(op.opcode == "while" or has_effects(op) for op in inside)


def _passed_through(body: Computation) -> list[bool]:
    """For each leaf of a loop's state, whether the body plainly returns it unchanged."""
    root, (parameter,) = body.root, body.parameters
    if root.opcode != "tuple":
        return [False for _ in root.shape.leaves()]
    return [
        element.opcode == "get-tuple-element" and element.operands[0] is parameter and element.attrs["index"] == n
        for n, element in enumerate(root.operands)
        for _ in element.shape.leaves()
    ]


def _flat_feed(graph: Graph, feed: Instruction, operands: list[Tree]) -> Tree:
    token = graph.nothing(Shape(TOKEN))
    if feed.opcode == "infeed":
        entry = (feed.attrs["entry_shape"] or feed.shape.elements[0]).logical()
        received = graph.make("infeed", shape=Shape.tuple_of(entry.leaves()), entry_shape=entry)
        return nest(feed.shape, iter([*(leaf if leaf.shape.is_array else token for leaf in received), token]))
    entry = (feed.attrs["entry_shape"] or feed.operands[0].shape).logical()
    graph.make("outfeed", *leaves(tuple(operands) if feed.attrs["entry_shape"] else operands[0]), entry_shape=entry)
    return nest(feed.shape, iter([token]))


def _refuse_feeds(user: Instruction, attrs: dict[str, Any]) -> None:
    """A combiner or a comparator runs in no fixed order, and no fixed number of times."""
    for computation in attrs.values():
        for inner in computation.instructions if isinstance(computation, Computation) else ():
            if inner.opcode in _FEEDS:
                cause = f"{inner.opcode} '{inner.name}' cannot be part of the function of {user.opcode} '{user.name}'"
                raise Error(cause, inner.place)


def _literal(graph: Graph, shape: Shape, value: Any) -> Tree:
    if shape.is_tuple:
        return tuple(_literal(graph, element, part) for element, part in zip(shape.elements, value))
    return graph.emit("constant", shape.logical(), (), {"value": np.asarray(value, shape.dtype.numpy, order="C")})


def _origin(instruction: Instruction, frame: _Frame) -> Instruction:
    """What gives its name, place and metadata to all that is made of the instruction."""
    metadata = called_from(instruction.metadata, frame.site)
    if not frame.label and metadata is instruction.metadata:
        return instruction
    name = frame.label or instruction.name
    return Instruction(name, instruction.opcode, instruction.shape, (), {}, instruction.place, metadata)
