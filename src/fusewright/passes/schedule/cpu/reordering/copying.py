"""Copies between the orders. The caller's arrays and the constants keep theirs, so stand-ins take their place."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import flat
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Branch, Copy, Launch, Program, Step, own_buffers, rename, step_lists, walk
from fusewright.passes.schedule.cpu.reordering.orders import Orders, reordered, transposes


def copy_between(program: Program, chosen: Orders) -> None:
    given, returned = {*program.parameters, *program.constants}, set(program.results)
    stand_ins = {old: Buffer(old.dtype, old.size, old.name) for old in chosen if old in given or old in returned}
    orders = {stand_ins.get(buffer, buffer): order for buffer, order in chosen.items()}
    rename(program.steps, stand_ins)
    _around_uses(program.steps, {new: old for old, new in stand_ins.items()}, given, returned)
    for steps in step_lists(program):
        steps[:] = [_as_launch(x, orders) if isinstance(x, Copy) and transposes(x, orders) else x for x in steps]


def _around_uses(
    steps: list[Step], originals: Mapping[Buffer, Buffer], given: Collection[Buffer], returned: Collection[Buffer]
) -> None:
    """A stand-in has memory for no longer than it is used, and a case that is not taken copies nothing."""
    users: dict[Buffer, list[Step]] = {}
    for step in steps if originals else ():
        for buffer in dict.fromkeys(x for inner in walk([step]) for x in own_buffers(inner) if x in originals):
            users.setdefault(buffer, []).append(step)
    before: dict[Step, list[Step]] = {}
    after: dict[Step, list[Step]] = {}
    inside: dict[Branch, dict[Buffer, Buffer]] = {}
    for new, (first, *others) in users.items():
        old = originals[new]
        if old in returned:
            after.setdefault([first, *others][-1], []).append(Copy(new, old))
        if isinstance(first, Branch) and not others and old not in returned:
            inside.setdefault(first, {})[new] = old
        elif old in given:
            before.setdefault(first, []).append(Copy(old, new))
    for branch, own in inside.items():
        for case in branch.cases:
            _around_uses(case, own, given, returned)
    steps[:] = [each for step in steps for each in (*before.get(step, ()), step, *after.get(step, ()))]


def _as_launch(copy: Copy, orders: Orders) -> Launch:
    source, target, builder = copy.source, copy.target, Builder()
    rows, length = orders.get(source) or orders[target]
    with builder.map(axes := [ir.axis(size) for size in (source.size // (rows * length), rows, length) if size > 1]):
        builder.store(target, flat(axes), builder.load(source, flat(axes)))
    kernel = reordered(Kernel((source, target), builder.body), orders)
    return Launch("copy", kernel, [source, target], [target], copy=replace(copy, reason="reordered"))
