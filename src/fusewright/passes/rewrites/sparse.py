"""Carries "that array, changed at these places" through sums, selects and reads, so that each costs what it touches.

The gradient of `x[i]` is zeros with one element set, which is then added to the whole of a total. `vmap` turns a branch
that stores into a select between an array and its update. Both become updates of the one array, in place.
"""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.ir.graph.attributes import PadDim, SliceDim
from fusewright.ir.graph.combiners import neutral
from fusewright.ir.graph.dtypes import S32, S64
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Tensor, index_type, tensors
from fusewright.passes.cost import loops as cost
from fusewright.passes.rewrites.graph import Graph, Tree
from fusewright.passes.rewrites.rules import rule
from fusewright.passes.rewrites.updates import Update, chain_to, is_zero

_SEARCHED = 32  # instructions behind an index
_MOST_UNDONE = 24  # each select around another doubles them
_MOST_OVERLAID = 4  # each window is laid over every later one


@rule("add", "subtract", optional=True, skips_flush=True)
def add_only_where_nonzero(graph: Graph, op: Instruction) -> Tree | None:
    """An element that gets no term stays as it is, where adding +0 would have turned -0 into +0."""
    if not cost.is_large(op):
        return None
    sides = [op.operands] + [op.operands[::-1]] * (op.opcode == "add")
    found = [(y, terms) for y, x in sides if (terms := _as_terms(graph, y, x, op.opcode))]
    if not found:
        return None
    y, (start, updates) = min(found, key=lambda side: len(side[1][1]))
    dims = updates[0].before.shape.dims
    whole, total = (Tensor(graph, x).reshape(*dims) for x in (y, start))
    for update in updates:
        if _goes_straight_in(update):
            values = Tensor(graph, update.values)
            total = update.combine(total, values if op.opcode == "add" else -values)
        elif update is not updates[0] and not update.accumulates and (term := update.term(graph)):
            total = update.write(total, update.read(total).op(op.opcode, term))
        else:
            total = update.write(total, update.read(whole).op(op.opcode, update.stored(graph)))
    return total.reshape(*op.shape.dims).node


def _as_terms(graph: Graph, y: Instruction, x: Instruction, opcode: str) -> tuple[Instruction, list[Update]] | None:
    """What the sum is away from the places at which `x` is updated, if that needs no work, and those updates."""
    x = x.operands[0] if x.opcode == "reshape" else x
    updates = list(chain_to(_pad_as_update(graph, x) if x.opcode == "pad" else x))[::-1]
    pays = (
        _goes_straight_in(each) or (each.has_stored and cost.adds_in_place(each.values, x, False)) for each in updates
    )
    if not updates or not all(pays):
        return None
    start = y if is_zero(updates[0].before) else _rejoined(y, updates[0].before) if opcode == "add" else None
    return (start, updates) if start else None


def _goes_straight_in(update: Update) -> bool:
    return update.accumulates and update.opcode == "add" and cost.adds_in_place(update.values, update.op, True)


def _rejoined(first: Instruction, second: Instruction) -> Instruction | None:
    """The gradient of a select gives each element to one of two arrays, and a zero to the other."""
    if first.opcode == second.opcode == "select" and first.operands[0] is second.operands[0]:
        for taken, left in ((1, 2), (2, 1)):
            zeros = is_zero(first.operands[left]) and is_zero(second.operands[taken])
            if zeros and first.operands[taken] is second.operands[left]:
                return first.operands[taken]
    return None


def _pad_as_update(graph: Graph, pad: Instruction) -> Instruction:
    """The gradient of a static slice. Outside a loop it is better left to fuse."""
    (x, filler), padding = pad.operands, pad.attrs["padding"]
    if not (graph.is_nested and cost.are_few([x], pad)) or any(min(dim) < 0 or dim.interior for dim in padding):
        return pad
    starts = [graph.constant(index_type(pad.shape.size), dim.low) for dim in padding]
    return graph.op("dynamic-update-slice", graph.broadcast(filler, pad.shape.dims, ()), x, *starts)


@rule("multiply", "divide", "negate", "convert", "transpose", optional=True)
def keep_zeros_sparse(graph: Graph, op: Instruction) -> Tree | None:
    """So that a gradient which is scaled by a constant, or transposed, can still be added only where it is not zero."""
    if not (graph.is_nested and cost.is_large(op)):
        return None
    others = [x for x in op.operands if x.opcode != "broadcast" or x.operands[0].shape.dims]
    updates = list(chain_to(others[0]))[::-1] if len(others) == 1 else []
    if not updates or not is_zero(updates[0].before) or not cost.are_few([each.values for each in updates], op):
        return None
    if any(not update.has_stored or (op.opcode == "transpose" and not update.is_window) for update in updates):
        return None

    def applied(x: Tensor) -> Tensor:
        first, *rest = (x if y is others[0] else Tensor(graph, y.operands[0]).spread(x.dims) for y in op.operands)
        return x.convert(op.shape.dtype) if op.opcode == "convert" else first.apply(op.opcode, *rest, **op.attrs)

    result = applied(Tensor(graph, updates[0].before))
    if not is_zero(result.node):
        return None
    stored: dict[Update, Tensor] = {}
    for update in updates:
        old = None
        if len(updates) <= _MOST_OVERLAID and all(each.is_window for each in updates):  # then it needs no array
            old = update.read(Tensor(graph, updates[0].before))
            for earlier, values in stored.items():
                old = _overlaid(old, update.places, values, earlier)
        stored[update] = update.stored(graph, old)
        if op.opcode == "transpose":
            starts = tensors(graph, (update.places[axis] for axis in op.attrs["dimensions"]))
            result = result.apply("dynamic-update-slice", applied(stored[update]), *starts)
        else:
            result = update.write(result, applied(stored[update]))
    return result.node


@rule("select", optional=True)
def select_only_where_different(graph: Graph, select: Instruction) -> Tree | None:
    """Between two updates of one array: take one, undo it where it is not chosen, and make the other there.

    To undo is as cheap as to update on a condition, and it also works if the condition reads the updated array.
    """
    if not cost.is_large(select):
        return None
    operands = select.operands
    for inner in (x.operands[0] for x in select.operands[1:] if x.opcode == "reshape" and any(chain_to(x.operands[0]))):
        operands = tuple(graph.reshape(x, inner.shape.dims) for x in select.operands)
    if not (sides := _since_common_array(*operands[1:])):
        return None
    changes = [update.values for side in sides for update in side]
    if len(changes) > _MOST_UNDONE or not cost.are_few(changes, select):
        return None
    kept = int(len(sides[1]) > len(sides[0]))
    if not all(map(_can_be_masked, sides[1 - kept])):
        return None
    condition, result = tensors(graph, (operands[0], operands[1 + kept]))

    def choose(update: Update, if_kept: Tensor, otherwise: Tensor) -> Tensor:
        return update.read(condition).select(*((otherwise, if_kept) if kept else (if_kept, otherwise)))

    for update in sides[kept]:
        # The common array serves best, since the arrays in between can then go. But a place must be known by then.
        common = sides[kept][-1].before
        old = update.read(Tensor(graph, update.before if _updates_behind(update.places, common) else common))
        result = update.write(result, choose(update, update.read(result), old))
    for update in reversed(sides[1 - kept]):
        if update.accumulates:
            values = Tensor(graph, update.values)
            result = update.combine(
                result, choose(update, values.like(neutral(str(update.opcode), values.dtype)), values)
            )
        else:
            old = update.read(result)
            result = update.write(result, choose(update, old, update.stored(graph, old)))
    return result.reshape(*select.shape.dims).node


def _since_common_array(first: Instruction, second: Instruction) -> tuple[list[Update], list[Update]] | None:
    """The updates by which each comes from the latest array that both come from, the last one first."""
    firsts, seconds = list(chain_to(first)), list(chain_to(second))
    lengths = {first: 0} | {update.before: n for n, update in enumerate(firsts, 1)}
    for n, array in enumerate([second, *(update.before for update in seconds)]):
        if array in lengths:
            return firsts[: lengths[array]], seconds[:n]
    return None


def _can_be_masked(update: Update) -> bool:
    """One that accumulates needs a value that changes nothing."""
    dtype = update.op.shape.dtype
    if not update.accumulates:
        return True
    return (
        update.opcode == "add" if dtype.is_complex else bool(update.opcode) and not (dtype.is_float and dtype.bits < 16)
    )


@rule("dynamic-slice", optional=True)
def read_through_updates(graph: Graph, read: Instruction) -> Tree | None:
    """An old element whose place is known only from the updated array comes from that, so that no copy is kept."""
    old, *starts = read.operands
    if not graph.is_nested or not cost.is_large(old) or not (updates := _updates_behind(starts, old)):
        return None
    if not all(update.is_window for update in updates) or not cost.are_few([read, *(u.values for u in updates)], old):
        return None
    window = Tensor(graph, updates[0].op).apply("dynamic-slice", *tensors(graph, starts), **read.attrs)
    for update in updates:
        window = _overlaid(window, starts, update.read(Tensor(graph, update.before)), update)
    return window.node


def _updates_behind(values: Sequence[Instruction], array: Instruction) -> list[Update]:
    """From the array to an update of it that the values are made from, the last one first."""
    found = list(values)
    for value in found:
        updates = list(chain_to(value))
        if array in (befores := [update.before for update in updates]):
            return updates[: befores.index(array) + 1]
        if len(found) < _SEARCHED:
            found += [x for x in value.operands if x not in found and x is not array]
    return []


def _clamped(start: Tensor, last: int) -> Tensor:
    wide = start.convert(S32 if start.dtype.bits - start.dtype.is_signed < 32 and last < 2**31 else S64)
    return (wide < 0).select(wide.like(0 if start.dtype.is_signed else last), wide.op("minimum", last))


def _overlaid(window: Tensor, starts: Sequence[Instruction], patch: Tensor, update: Update) -> Tensor:
    """The window at `starts`, with as much on it as overlaps of a patch at the update's place."""
    whole, counter = update.op.shape.dims, index_type(3 * update.op.shape.size)

    def corner(given: Sequence[Instruction], x: Tensor) -> list[Tensor]:
        lasts = (full - size for full, size in zip(whole, x.dims))
        return [_clamped(Tensor(x.maker, start), last).convert(counter) for start, last in zip(given, lasts)]

    # A patch that lies further off is clamped into the margin.
    margins = [0 if size == width == full else size for size, width, full in zip(patch.dims, window.dims, whole)]
    framed = window.apply("pad", window.like(0), padding=tuple(PadDim(margin, margin) for margin in margins))
    shifts = (a - b + margin for a, b, margin in zip(corner(update.places, patch), corner(starts, window), margins))
    bounds = tuple(SliceDim(margin, margin + width) for margin, width in zip(margins, window.dims))
    return framed.apply("dynamic-update-slice", patch, *shifts).apply("slice", slice=bounds)
