"""Hands a total to the loops and branches whose results are only added to it, if those are zero but for a few places.

That is the gradient of a lookup in a `cond`, or in an inner `scan`. Each would fill a whole array in every trip.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import UPDATES
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Composer, constant
from fusewright.ir.graph.trip_counts import trip_count
from fusewright.passes.cost import loops as cost
from fusewright.passes.rewrites.updates import Update, is_zero


def sink_totals(entry: Computation) -> Computation:
    """From normal form to HLO that has to be normalized again, or else to the same object."""
    return _Sinker().computation(entry, is_nested=False)


@dataclass
class _Sum:
    """A value as the sum of a few elements, of some sparse results of loops and branches, and of whatever else."""

    results: list[Instruction] = field(default_factory=list)
    others: list[Instruction] = field(default_factory=list)
    touched: int = 0  # elements, where that is known


class _Sinker:
    def __init__(self) -> None:
        self._users = functools.cache(_users)

    def computation(self, old: Computation, is_nested: bool = True) -> Computation:
        takes: dict[Instruction, Instruction] = {}  # for a sparse result, the total that it starts from
        finals: dict[
            Instruction, tuple[Instruction, Instruction]
        ] = {}  # for an add: the last such result, and the rest
        positions = {instruction: n for n, instruction in enumerate(old.instructions)} if is_nested else {}
        for op in reversed(positions):
            for total, term in (op.operands, op.operands[::-1]) if op.opcode == "add" and cost.is_large(op) else ():
                found = self._sum(old, term)
                if not found or found.others or not found.results or not takes.keys().isdisjoint(found.results):
                    continue
                results = sorted(found.results, key=positions.__getitem__)
                places = [positions[total], *(positions[result.operands[0]] for result in results)]
                if places == sorted(set(places)) and total not in takes:
                    takes.update(zip(results, [total, *results]))
                    finals[op] = results[-1], term
                    break
        old = _with_totals(old, takes, finals) if takes else old
        steps = [op for op in old.instructions if op.opcode in ("while", "conditional")]
        callees = {called: self.computation(called) for step in steps for called in step.called()}
        return old if all(new is called for called, new in callees.items()) else _with_callees(old, callees)

    def _sum(self, within: Computation, value: Instruction) -> _Sum | None:
        """None if anything else sees a part of the sum, or if several parts are not sparse."""
        found, pending = _Sum(), [value]
        uses: Counter[Instruction] = Counter()  # those that the sum accounts for
        reads: Counter[Instruction] = Counter()  # and those by updates, of the elements that they add to
        while pending:
            part = pending.pop()
            if is_zero(part):
                continue
            if part in uses or len(found.others) > 1 or len(uses) > cost.MOST_TERMS:
                return None
            uses[part] = 1
            if part.opcode == "add":
                pending += part.operands
            elif part.opcode in UPDATES and (seen := self._adds_few(update := Update(part))) is not None:
                found.touched += update.values.shape.size
                uses.update(seen)
                reads[update.before] = sum(map(update.is_replaced, set(seen)))
                pending.append(update.before)
            elif part.opcode == "get-tuple-element" and (touched := self._touched_by(part)) is not None:
                found.touched += touched
                found.results.append(part)
            else:
                found.others.append(part)
        users = self._users(within)
        return found if all(len(users[part]) == count + reads[part] for part, count in uses.items()) else None

    def _adds_few(self, update: Update) -> list[Instruction] | None:
        if not cost.adds_in_place(update.values, update.op, update.accumulates):
            return None
        return [] if is_zero(update.before) and not update.accumulates else update.sum_parts()

    def _touched_by(self, result: Instruction) -> int | None:
        """If that result of a loop or a branch is zero but for a few elements."""
        (step,), index = result.operands, result.attrs["index"]
        if step.opcode == "conditional":
            sums = [self._sum(case, case.root.operands[index]) for case in step.called()]
            touched = [found.touched for found in sums if found and not found.others]
            return max(touched) if len(touched) == len(sums) else None
        if step.opcode != "while" or not is_zero(step.operands[0].operands[index]) or result.shape.dtype.bits < 32:
            return None
        test, body = step.attrs["condition"], step.attrs["body"]
        found = self._sum(body, body.root.operands[index])
        if not found or found.others != [_element(body, index)] or _element(test, index) in self._users(test):
            return None
        touched_in_all = found.touched * (trip_count(step) or 1)
        return touched_in_all if touched_in_all < result.shape.size else None


def _users(computation: Computation) -> dict[Instruction, list[Instruction]]:
    users: dict[Instruction, list[Instruction]] = {}
    for user in computation.instructions:
        for operand in user.operands:
            users.setdefault(operand, []).append(user)
    return users


def _element(computation: Computation, index: int) -> Instruction | None:
    elements = (op for op in computation.instructions if op.operands == computation.parameters and op.operands)
    return next((op for op in elements if op.attrs["index"] == index), None)


def _copy(composer: Composer, old: Instruction, operands: Sequence[Instruction], **changed: Any) -> Instruction:
    composer.origin = old
    return composer.add(old.opcode, *operands, shape=old.shape, **{**old.attrs, **changed})


def _with_totals(
    old: Computation,
    takes: Mapping[Instruction, Instruction],
    finals: Mapping[Instruction, tuple[Instruction, Instruction]],
) -> Computation:
    """Each such result counts as zeros in the sum that it was part of, and the last one as the total."""
    composer = Composer(old.root)
    new: dict[Instruction, Instruction] = {}
    totals: dict[Instruction, Instruction] = {}
    for op in old.instructions:
        operands, composer.origin = [new[operand] for operand in op.operands], op
        given = {
            result.attrs["index"]: totals.get(total) or new[total]
            for result, total in (takes.items() if op.opcode in ("while", "conditional") else ())
            if result.operands[0] is op
        }
        if given and op.opcode == "while":
            start = composer.add("tuple", *(given.get(n, x) for n, x in enumerate(operands[0].operands)))
            new[op] = _copy(composer, op, [start])
        elif given:
            tuples = [composer.add("tuple", *case.operands, *given.values()) for case in operands[1:]]
            cases = tuple(_adding(case, list(given)) for case in op.called())
            new[op] = _copy(composer, op, [operands[0], *tuples], branch_computations=cases)
        elif op in takes:
            totals[op] = _copy(composer, op, operands)
            new[op] = constant(composer, op.shape.dtype, 0).spread(op.shape.dims).node
        elif op in finals:
            last, rest = finals[op]
            new[op] = totals[last] if _is_nothing_but(rest, takes) else composer.add("add", totals[last], new[rest])
        else:
            new[op] = _copy(composer, op, operands)
    return Computation(old.name, composer.instructions, new[old.root])


def _is_nothing_but(value: Instruction, results: Mapping[Instruction, Instruction]) -> bool:
    return (
        value in results
        or is_zero(value)
        or (value.opcode == "add" and all(_is_nothing_but(x, results) for x in value.operands))
    )


def _adding(case: Computation, indices: Sequence[int]) -> Computation:
    """A branch that takes a total for each of these results too, and adds it."""
    (parameter,), results, composer = case.parameters, list(case.root.operands), Composer(case.root)
    shapes = [*parameter.shape.elements, *(results[index].shape for index in indices)]
    new = {parameter: composer.add("parameter", shape=Shape.tuple_of(shapes), number=0)}
    totals = dict(zip(indices, composer.elements(new[parameter])[len(parameter.shape.elements) :]))
    for op in case.instructions:
        if op is not parameter and op is not case.root:
            new[op] = _copy(composer, op, [new[operand] for operand in op.operands])
    sums = [
        new[x] if n not in totals else totals[n] if is_zero(x) else composer.add("add", totals[n], new[x])
        for n, x in enumerate(results)
    ]
    root = composer.add("tuple", *sums)
    return Computation(case.name, composer.instructions, root)


def _with_callees(old: Computation, callees: Mapping[Computation, Computation]) -> Computation:
    composer = Composer(old.root)
    new: dict[Instruction, Instruction] = {}
    for op in old.instructions:
        changed: dict[str, Any] = {}
        if op.opcode == "while":
            changed = {key: callees[op.attrs[key]] for key in ("condition", "body")}
        elif op.opcode == "conditional":
            changed = {"branch_computations": tuple(callees[case] for case in op.called())}
        new[op] = _copy(composer, op, [new[operand] for operand in op.operands], **changed)
    return Computation(old.name, composer.instructions, new[old.root])
