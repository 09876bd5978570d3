"""Finds attention's scores, and the axes along which they can be cut without cutting a row.

The *scores* are a product whose rows go through a softmax, all that is made of it element by element, and any other
product that meets those, as the gradient of the weights does. Their *exits* are the reductions and dots that read them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from fusewright.ir.graph.combiners import plain_opcode
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.traits import POINTWISE, VIEWS
from fusewright.ir.graph.queries import splat
from fusewright.ir.targets import Target
from fusewright.passes.cost import attention as cost
from fusewright.passes.rewrites.windowing import Axes, axes_of_operands, axis_after, dot_axes, operand_axes, users_of

Users = Mapping[Instruction, Sequence[Instruction]]
Labels = dict[Instruction, int]  # for each of the scores, its axis that runs with one of the product's


@dataclass(eq=False)
class Scores:
    """A block has one index of each axis that is cut, but for the last, of which it has `height`."""

    axes: dict[Instruction, Axes]  # those that are cut
    exits: dict[Instruction, tuple[Axes, list[Axes]]]  # each one's own, None where it sums, and its operands'
    extents: list[int]
    height: int
    masks: set[Instruction]  # made of other values, but as large, and quick to make for each block
    fits: bool  # or else even a block is too large, since its rows are so long


def find_scores(computation: Computation, target: Target) -> list[Scores]:
    derived: dict[Instruction, None] = {}
    for value in computation.instructions:
        is_large_product = value.opcode == "dot" and cost.is_large(target, value.shape.size)
        if is_large_product or (derived and _carries_on(value, derived)):
            derived[value] = None
    users = users_of(computation) if derived else {}
    found = []
    taken: set[Instruction] = set()  # a dot may read two sets of scores, or make one from another
    for product in list(derived):
        scores = _cut(_connected(product, derived, users), users, target) if product in derived else None
        if scores and taken.isdisjoint([*scores.axes, *scores.exits]):
            taken.update(scores.axes, scores.exits)
            found.append(scores)
    return found


def _carries_on(value: Instruction, earlier: Mapping[Instruction, None]) -> bool:
    """JAX sums over axes of one element, in the gradient of a broadcast."""
    is_idle = value.opcode == "reduce" and value.shape.is_array and value.shape.size == value.operands[0].shape.size
    keeps_elements = is_idle or value.opcode in POINTWISE or value.opcode in ("reshape", "transpose")
    return keeps_elements and not earlier.keys().isdisjoint(value.operands)


def _connected(product: Instruction, derived: dict[Instruction, None], users: Users) -> list[Instruction]:
    """The values that meet the product element by element, which are taken out of `derived`."""
    values = [product]
    del derived[product]
    for value in values:
        later = (user for user in users.get(value, ()) if user.opcode != "dot")
        for other in (*later, *(value.operands if value.opcode != "dot" else ())):
            if other in derived:
                del derived[other]
                values.append(other)
    return values


def _cut(values: Sequence[Instruction], users: Users, target: Target) -> Scores | None:
    product, own = values[0], set(values)
    exits = list(
        dict.fromkeys(u for value in values for u in users.get(value, ()) if u not in own or u.opcode == "dot")
    )
    if not (all(value in users for value in values) and all(_is_exit(each, own) for each in exits)):
        return None
    dims = product.shape.dims
    labelled = {
        axis: labels for axis, size in enumerate(dims) if size > 1 and (labels := _label(product, axis, own, users))
    }
    maxima = [each for each in exits if each.opcode == "reduce" and plain_opcode(each.attrs["to_apply"]) == "maximum"]
    keys = [axis for axis, labels in labelled.items() if any(_across(each, labels)[0] is None for each in maxima)]
    batch = len(product.attrs["lhs_batch_dims"])
    if len(keys) != 1 or not (free := [axis for axis in labelled if axis >= batch and axis not in keys]):
        return None
    key, row = keys[0], max(free, key=dims.__getitem__)
    keeps_keys = [_across(each, labelled[key])[0] is not None for each in exits if each.opcode == "dot"]
    is_backward = sum(value.opcode == "dot" for value in values) > 1
    if all(keeps_keys) or any(keeps_keys) != is_backward:
        return None
    queries, size = product.operands[row in dot_axes(product)[1].values()].shape, product.shape.size
    depth = math.prod(product.operands[0].shape.dims[axis] for axis in product.attrs["lhs_contracting_dims"])
    budget = cost.budget(target, cost.Attention(size, dims[row], dims[key], depth, queries, len(free) > 1, is_backward))
    if budget is None:
        return None
    cuts, height = [], 1
    for axis in sorted(labelled.keys() - keys, key=lambda axis: (axis == row, axis)):
        if size > budget.elements and all(_can_join(each, labelled[axis]) for each in exits):
            size //= dims[axis]
            if (wanted := cost.height(budget, size, dims[axis], axis == row)) < dims[axis]:
                cuts.append(axis)
                height = wanted
            size *= wanted
    if not cuts:
        return None
    across = {each: [_across(each, labelled[axis]) for axis in cuts] for each in exits}
    return Scores(
        {value: tuple(labelled[axis][value] for axis in cuts) for value in values},
        {
            each: (tuple(own for own, _ in both), list(zip(*(given for _, given in both))))
            for each, both in across.items()
        },
        [dims[axis] for axis in cuts],
        height,
        set(_masks(values, labelled[row], labelled[key])),
        size <= budget.elements,
    )


def _is_exit(user: Instruction, own: set[Instruction]) -> bool:
    if user.opcode == "dot":
        return user not in own and sum(operand in own for operand in user.operands) == 1
    return user.opcode == "reduce" and user.shape.is_array


def _label(product: Instruction, axis: int, own: set[Instruction], users: Users) -> Labels | None:
    """None if a reshape mixes that axis with another, or if two axes meet."""
    labels, pending = {product: axis}, [product]
    while pending:
        value = pending.pop()
        if (sources := operand_axes(value, labels[value])) is None:
            return None
        later = [(user, axis_after(user, value, labels[value])) for user in users[value] if user in own]
        for other, along in (*later, *(source for source in sources if source and source[0] in own)):
            if along is None or labels.get(other, along) != along:
                return None
            if other not in labels:
                labels[other] = along
                pending.append(other)
    return labels


def _across(exit: Instruction, labels: Labels) -> tuple[int | None, list[int | None]]:
    """The exit's axis that runs with these, or None if it sums along them, and that of each of its operands."""
    side = next(n for n, operand in enumerate(exit.operands) if operand in labels)
    axis = labels[exit.operands[side]]
    if (kept := axis_after(exit, exit.operands[side], axis)) is not None:
        return kept, [source and source[1] for source in operand_axes(exit, kept) or ()]
    if exit.opcode == "reduce":
        return None, [axis, None]
    summed = exit.attrs["lhs_contracting_dims"], exit.attrs["rhs_contracting_dims"]
    return None, [each[summed[side].index(axis)] for each in summed]


def _can_join(exit: Instruction, labels: Labels) -> bool:
    """Can its value be put together from those of the blocks, side by side or by adding?"""
    if exit.opcode == "dot" or _across(exit, labels)[0] is not None:
        return True
    return plain_opcode(exit.attrs["to_apply"]) == "add" and splat(exit.operands[1]) == 0


def _masks(values: Sequence[Instruction], rows: Labels, keys: Labels) -> Iterator[Instruction]:
    """What has an element for each pair of a row and a key, unless it takes many ops, as dropout's random bits do."""
    for value in values:
        for first in zip(value.operands, axes_of_operands(value, (rows[value], keys[value])) or ()):
            cone: set[Instruction] = set()
            pending = [first]
            while pending and len(cone) <= cost.MASK_OPS:
                mask, axes = pending.pop()
                is_new = mask not in rows and mask not in cone and None not in axes
                if is_new and (mask.opcode in POINTWISE or mask.opcode in VIEWS):
                    cone.add(mask)
                    pending += zip(mask.operands, axes_of_operands(mask, axes) or ())
            if not pending:
                yield from cone
