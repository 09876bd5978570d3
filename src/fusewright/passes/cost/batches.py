"""Whether to run a loop over a batch in parts, and how large. Sums may depend on that, so it leaves `threads` aside."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import CHEAP, CHOOSERS, GIVEN, POINTWISE, STEPS, VIEWS
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.trip_counts import position
from fusewright.passes.cost.cpu import LARGE_WORK
from fusewright.passes.cost.fusion import MANY_CORES
from fusewright.passes.cost.loops import FUNCTION_OPS
from fusewright.passes.cost.program import EXCHANGED_BYTES

_Axes = Mapping[Instruction, Collection[int | None]]  # the ways in which each value is cut

_MOST_INSTRUCTIONS = 1500  # that become one kernel; LLVM takes too long over more
_COPIED_BYTES = 1 << 28  # of a longer loop's state, which is held twice
_SHARED_OP = LARGE_WORK // 8  # the work of an op whose kernel, of several like it, is worth a core
_LEAST_WORK = 4 * LARGE_WORK
_LANES = 8  # a part has a multiple of so many rows, if lanes have to go across them
_NARROW = 32  # elements, which a row must have for lanes to go along it
_LEAST_ROWS = 16  # for such lanes, and for a product to reuse its weights
_LEAST_TRIP_WORK = 2048  # in a trip of a part, so that chains hide each other's latency, and the loop's own steps
_PART_BYTES = 1 << 12  # of a part's largest value, so that a few stay in the first cache
_LOCAL_BYTES = 1 << 22  # of all its values, most of which are never stored
_REREAD_BYTES = 1 << 18  # of what every part reads whole in every trip
_SHARED_WORK = LARGE_WORK  # that a core must be given in a trip for it to be worth waiting for


def is_worth_a_look(inside: Mapping[Instruction, int], trips: int) -> bool:
    """`inside` has how often each instruction runs in a trip."""
    return trips > 1 and trips * sum(runs * _work(value) for value, runs in inside.items()) >= _LEAST_WORK


def is_long(inside: Collection[Instruction]) -> bool:
    return len(inside) > _MOST_INSTRUCTIONS


def rows_in_a_program(
    rows: int, axes: _Axes, inside: Mapping[Instruction, int], trips: int, copied_bytes: int
) -> int | None:
    """For a long loop, if most of its time would otherwise go on steps too small to share."""
    # Each part fetches all of the code again in each trip, which takes as long as the work of about ten rows.
    wanted = max(32, min(64, rows // 8), rows // MANY_CORES)
    if rows < 2 * wanted:
        return None
    size = _even_size(rows, wanted, _LANES, has_stacks=False)
    ops = [(inside[value], _work(value)) for value in _cut_values(axes)]
    part_work = sum(runs * work for runs, work in ops) * size / rows
    shared_work = sum(runs * max(min(work, _SHARED_OP), work / MANY_CORES) for runs, work in ops)
    is_copied_cheaply = copied_bytes <= min(_COPIED_BYTES, trips * part_work * rows / size / 4)
    pays = 4 * part_work <= 3 * shared_work and _repeats_little(axes, inside, part_work)
    return size if size < rows and pays and is_copied_cheaply else None


def rows_in_a_part(
    rows: int,
    axes: _Axes,
    inside: Mapping[Instruction, int],
    in_place: Collection[Instruction],
    has_stacks: bool,
) -> int | None:
    """The values `in_place` stay in the whole arrays."""
    cut = _cut_values(axes)
    held = [x for value in cut if value not in in_place and value.opcode != "broadcast" for x in value.shape.leaves()]
    if not any(x.size for x in held):  # the rows are only copied, or all alike
        return None
    row_work = max(1, sum(inside[value] * _work(value) for value in cut) / rows)
    row_bytes, largest = max(x.byte_size for x in held) / rows, max(x.size for x in held)
    state = max((x.shape.byte_size for x in cut if position(x) is not None and x not in in_place), default=0)
    most = min(EXCHANGED_BYTES * rows // max(1, state), _LOCAL_BYTES * rows // sum(x.byte_size for x in held))
    # Work on a few elements of each row, such as a random key, takes many times as long without lanes across them.
    narrow_work = sum(inside[value] * _work(value) for value in cut if _work(value) < _NARROW * rows) / rows
    is_partly_narrow = 16 * narrow_work > row_work and min(rows, most) >= 2 * _LEAST_ROWS
    # So do columns, whose elements lie apart.
    are_columns = any(
        axis is not None and math.prod(x.shape.dims[axis:]) < _LANES * rows
        for x in cut
        if position(x) is not None and x not in in_place and 4 * x.shape.size >= largest
        for axis in axes[x]
    )
    is_narrow = is_partly_narrow or are_columns or min(x.size for x in held if 4 * x.size >= largest) < _NARROW * rows

    # Parts have less than a trip's worth of work only if there would otherwise be no two.
    busy = math.ceil(_LEAST_TRIP_WORK / row_work)
    least = max(_LEAST_ROWS if is_narrow or _weights(axes) else 1, min(busy, max(rows // 2, busy // 4)))
    wanted = max(least, min(rows // MANY_CORES, int(_PART_BYTES / row_bytes)))
    if rows < 2 * wanted:
        return None
    size = _even_size(rows, wanted, _LANES if is_narrow else 1, has_stacks)
    repeats_little = _repeats_little(axes, inside, size * row_work)
    has_parts_enough = size * sum(map(_work, cut)) / rows <= math.ceil(rows / size) * _SHARED_WORK
    return size if size < rows and size <= most and repeats_little and has_parts_enough else None


def _cut_values(axes: _Axes) -> list[Instruction]:
    return [value for value, ways in axes.items() if set(ways) != {None}]


def _weights(axes: _Axes) -> set[Instruction]:
    products = (value for value in _cut_values(axes) if value.opcode in ("dot", "convolution"))
    return {x for value in products for x in value.operands if None in axes[x]}


def _repeats_little(axes: _Axes, inside: Mapping[Instruction, int], part_work: float) -> bool:
    """Of the work and the reading that every part does whole."""
    repeated = sum(inside[value] * _work(value) for value, ways in axes.items() if None in ways)
    return 8 * repeated <= part_work and sum(x.shape.byte_size for x in _weights(axes)) <= _REREAD_BYTES


def _even_size(rows: int, wanted: int, step: int, has_stacks: bool) -> int:
    """A last part that starts early costs a copy of the results, which matters more than whole vectors for a stack."""
    step *= 4 if step > 1 and wanted > 4 * step and rows >= 16 * wanted else 1
    size = math.ceil(rows / (rows // wanted) / step) * step
    near = sorted(range(size * 2 // 3 + 1, size * 3 // 2 + 1), key=lambda n: (n % step > 0, abs(n - size)))
    return next((n for n in near if not rows % n and n < rows and (has_stacks or not n % step)), size)


def keeps_rows_last(state: Shape, axis: int) -> bool:
    return 1 < math.prod(state.dims[axis + 1 :]) < _LANES


def _work(value: Instruction) -> int:
    opcode = value.opcode
    if opcode in VIEWS or opcode in GIVEN or opcode in STEPS or opcode in ("constant", "tuple"):
        return 0
    if opcode == "dot":
        lhs = value.operands[0].shape
        return value.shape.size * math.prod(lhs.dims[axis] for axis in value.attrs["lhs_contracting_dims"])
    if opcode == "convolution":
        kernel = value.operands[1].shape
        features: int = kernel.dims[value.attrs["dim_labels"].kernel_output]
        return value.shape.size * kernel.size // features
    if opcode in ("dynamic-update-slice", "scatter"):
        return 2 * value.operands[1 if opcode == "dynamic-update-slice" else -1].shape.size
    if opcode in POINTWISE or opcode in CHOOSERS:
        return value.shape.size * (1 if opcode in CHEAP or opcode in CHOOSERS else FUNCTION_OPS)
    return 2 * max((x.shape.size for x in value.operands if x.shape.is_array), default=0)
