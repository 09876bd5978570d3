"""Finds what a scheduled kernel computes for one side of a select alone, so that a branch can go round it."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeGuard

from fusewright.ir.graph.dtypes import PRED
from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import bodies, dependents, effects, padded_load, uses, walk
from fusewright.ir.kernel.ir import Buffer, Statement, Value
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import choices as cost
from fusewright.passes.cost.cpu import widest_mask

_DEEPEST = 8  # choices within choices

_Movable = ir.Op | ir.Load | ir.Within | ir.IndexValue
_Need = tuple[tuple[Value, bool], ...]  # conditions, outermost first, with the values that they must have


class Side(NamedTuple):
    """It is written just before its select, and skipped unless the condition is `chosen_by` in some lane."""

    chosen_by: bool
    body: list[_Movable]
    with_inner: list[_Movable]  # and the sides of its own selects
    results: list[_Movable]  # those of them that are used later


class _Place:
    """The inside of a nest, or of the kernel. Most have no costly choice, and are never asked about."""

    def __init__(self, nest: Statement | None = None, outer: _Place | None = None) -> None:
        self._nest, self._outer = nest, outer
        self.lanes: int = outer.lanes if outer else 1
        if isinstance(nest, ir.Map) and nest.binding is ir.Binding.LANES:
            self.lanes = nest.axes[0].extent

    @functools.cached_property
    def varying(self) -> Collection[Value | Var]:
        """From lane to lane."""
        if isinstance(nest := self._nest, ir.Map) and nest.binding is ir.Binding.LANES:
            return dependents(nest.body, nest.axes)
        return self._outer.varying if self._outer else ()

    @functools.cached_property
    def _statements(self) -> Collection[Statement]:
        return set(walk([self._nest])) if self._nest else ()

    def steady_trips(self, value: Value) -> int:
        """For how many trips of the innermost loops it stays the same."""
        if not self._outer or not isinstance(value, _Movable) or value in self._statements:
            return 1
        own = self._nest.trips if isinstance(self._nest, ir.For | ir.While) else 1
        return own * self._outer.steady_trips(value)

    def has_wide_mask(self, target: CpuTarget) -> bool:
        return self.lanes > widest_mask(target) and any(isinstance(x, Value) and x.dtype is PRED for x in self.varying)


def find_sides(kernel: ir.Kernel, target: CpuTarget) -> dict[Statement, list[Side]]:
    """By their selects."""
    statements = walk(kernel.body)
    if not any(map(_is_choice, statements)):
        return {}
    counts = Counter(itertools.chain.from_iterable(map(uses, statements)))
    found: dict[Statement, list[Side]] = {}
    pending = [(kernel.body, _Place())]
    while pending:
        body, place = pending.pop()
        if any(map(_is_choice, body)) and not place.has_wide_mask(target):
            unchanged = set(kernel.params).difference(effects(body).writes)  # locals take turns in the same memory
            found |= _sides(_needs(body, counts, unchanged), counts, place, target)
        pending += [(inner, _Place(statement, place)) for statement in body for inner in bodies(statement)]
    return found


def _is_choice(statement: Statement) -> TypeGuard[ir.Op]:
    """A pad's select is written together with its load."""
    return type(statement) is ir.Op and statement.opcode == "select" and statement.detail is not ir.PADDING


def _sides(
    needs: dict[_Movable, _Need], counts: Mapping[Value | Var, int], place: _Place, target: CpuTarget
) -> dict[Statement, list[Side]]:
    """Several selects may share a condition. Each takes what has gathered for it since the last."""
    positions = {statement: n for n, statement in enumerate(reversed(needs))}
    waiting: dict[_Need, list[_Movable]] = {}
    found: dict[Statement, list[Side]] = {}

    def with_inner(own: list[_Movable]) -> list[_Movable]:
        return [*(x for each in own for side in found.get(each, ()) for x in side.with_inner), *own]

    def take(select: ir.Op, chosen_by: bool) -> None:
        need = (*needs[select], (select.args[0], chosen_by))
        if not (own := waiting.pop(need, None)):
            return
        if not _pays(with_inner(own), select, chosen_by, place, target):
            waiting.setdefault(need[:-1], []).extend(own)
            return
        for narrower in [other for other in waiting if other[: len(need)] == need]:  # they may use what is put off
            own += waiting.pop(narrower)
        own.sort(key=positions.__getitem__)
        inside = Counter(used for x in with_inner(own) for used in uses(x))
        results = [x for x in with_inner(own) if inside[x] < counts[x]]
        found.setdefault(select, []).append(Side(chosen_by, own, with_inner(own), results))

    for statement, need in reversed(needs.items()):
        if _is_choice(statement):
            take(statement, True)
            take(statement, False)
        waiting.setdefault(need, []).append(statement)
    return found


def _pays(side: list[_Movable], select: ir.Op, chosen_by: bool, place: _Place, target: CpuTarget) -> bool:
    if cost.is_trivial(side):
        return False
    if (condition := select.args[0]) in place.varying:
        return cost.tests_all_lanes(side, condition, chosen_by)
    registers = math.ceil(place.lanes * select.dtype.itemsize / target.vector_bytes) if place.lanes > 1 else 0
    return cost.branches(side, place.steady_trips(condition), registers)


def _needs(
    body: list[Statement], counts: Mapping[Value | Var, int], unchanged: Collection[Buffer]
) -> dict[_Movable, _Need]:
    """For each statement that could be put off, from the last to the first, what all its uses depend on."""
    # Functions of the same arguments, such as a sine and a cosine, share their work if they stay together.
    siblings = Counter(x.args for x in body if type(x) is ir.Op and x.opcode not in ir.CORE_OPS)
    asked: dict[Value | Var, _Need] = {}
    met: Counter[Value | Var] = Counter()
    needs: dict[_Movable, _Need] = {}
    for statement in reversed(body):
        if not isinstance(statement, _Movable):
            continue
        load = padded_load(statement) or statement
        is_overwritten = type(load) is ir.Load and load.buffer not in unchanged
        has_sibling = type(statement) is ir.Op and statement.opcode not in ir.CORE_OPS and siblings[statement.args] > 1
        stays = is_overwritten or has_sibling or met[statement] < counts[statement]
        need = needs[statement] = () if stays else asked.get(statement, ())
        for position, used in enumerate(uses(statement)):
            own = need
            if position and _is_choice(statement) and len(need) < _DEEPEST:
                own = (*need, (statement.args[0], position == 1))
            if position and _may_trap(statement):
                own = ()
            asked[used] = _common(asked.get(used, own), own)
            met[used] += 1
    return needs


def _may_trap(statement: Statement) -> bool:
    """What no lane takes may still run, on the zeros that a skipped side leaves. So a divisor is never skipped."""
    return type(statement) is ir.Op and statement.opcode in ("divide", "remainder") and statement.dtype.is_integer


def _common(first: _Need, second: _Need) -> _Need:
    while first != second[: len(first)]:
        first = first[:-1]
    return first
