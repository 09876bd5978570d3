"""Fills vectors in a loop whose last axes are a few channels, such as a pixel's colours or a point's coordinates."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from fusewright.ir.indexing import Index, constant, delinearize
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import code_size, dependents, effects, is_straight
from fusewright.ir.kernel.cloning import Cloner
from fusewright.passes.cost import cpu as cost
from fusewright.passes.schedule.cpu.lanes import Choice, LaneChooser
from fusewright.passes.schedule.cpu.transposes import moved_back
from fusewright.passes.schedule.dims import Dim, ceil_div, dims_of, volume

_Loop = tuple[ir.Map, list[ir.Statement]]  # with the statements that were hoisted out of it


def across_pixels(loop: ir.Map, choice: Choice, chooser: LaneChooser) -> tuple[ir.Map, Choice] | None:
    """The loop in a form whose lanes run over several pixels, with its choice, if that is quicker."""
    dims = choice.dims
    splits = [n for n in range(1, len(dims)) if volume(dims[n:]) <= cost.MOST_CHANNELS]
    if not splits or loop.reductions or not is_straight(loop.body):
        return None
    lanes, code = chooser.along(loop, dims, dims[-1]).register_lanes, code_size(loop.body)
    if not (choice.has_scalar_work or cost.leaves_room(dims[-1].extent, lanes)):
        return None
    may_repeat = effects(loop.body).may_repeat
    for split in splits:
        pixels, channels = dims[split - 1], dims[split:]
        run = cost.pixels_in_a_run(pixels.extent, volume(channels), lanes, code, chooser.mask_lanes(loop, pixels))
        if run and (may_repeat or not pixels.extent % run) and _is_packed(loop, pixels, channels):
            flat = _holding(*_flattened(loop, dims, split, run))
            *others, along = dims_of(flat)
            return flat, Choice([*others, along], choice.cost, along, run, registers=volume(channels))
    split = splits[0]
    # If it could not repeat, a load from its buffer would come between the stores, and part them.
    if not may_repeat or not cost.takes_several_pixels(dims[split - 1].extent, volume(dims[split:]), lanes, code):
        return None
    written, hoisted = _written_out(loop, dims, split)
    by_pixels = replace(chooser.choose(written), registers=1)  # LLVM takes long over the shuffles of several
    is_worse = by_pixels.cost >= choice.cost or (by_pixels.has_scalar_work and not choice.has_scalar_work)
    return None if is_worse else (_holding(written, hoisted), by_pixels)


def _is_packed(loop: ir.Map, pixels: Dim, channels: Sequence[Dim]) -> bool:
    """Would each access touch only one stretch for a run of pixels?"""
    varying = dependents(loop.body, [dim.axis for dim in (pixels, *channels)])
    if any(isinstance(each, ir.Bind) and each.var in varying for each in loop.body):
        return False
    return all(_is_one_stretch(each, pixels, channels) for each in loop.body if isinstance(each, ir.Load | ir.Store))


def _is_one_stretch(statement: ir.Load | ir.Store, pixels: Dim, channels: Sequence[Dim]) -> bool:
    """A plain load may take its elements in any order."""
    steps = [statement.index.stride(dim.axis) for dim in (pixels, *channels)]
    if isinstance(statement, ir.Store) or statement.guarded:  # a complex number has two parts
        return any(steps == [parts * volume(channels[n:]) for n in range(len(steps))] for parts in (1, 2))
    return all(step is not None and abs(step) <= 2 * volume(channels) for step in steps)


def _flattened(loop: ir.Map, dims: Sequence[Dim], split: int, run: int) -> _Loop:
    """Its last axis has all the channels of a run of pixels. The last run steps back."""
    (*others, pixels), channels = ([dim.extent for dim in part] for part in (dims[:split], dims[split:]))

    def write(cloner: Cloner, position: Sequence[Index]) -> None:
        *outer, number, place = position
        pixel, *channel = delinearize(place, [run, *channels])
        _run_at(cloner, loop, dims, [*outer, moved_back(cloner.builder, number * run, run, pixels) + pixel, *channel])

    return _new_loop([*others, ceil_div(pixels, run), run * math.prod(channels)], write)


def _written_out(loop: ir.Map, dims: Sequence[Dim], split: int) -> _Loop:
    """Each iteration has all the channels of one pixel. The emitter interleaves their stores."""

    def write(cloner: Cloner, position: Sequence[Index]) -> None:
        for channel in itertools.product(*(range(dim.extent) for dim in dims[split:])):
            _run_at(cloner, loop, dims, [*position, *map(constant, channel)])

    return _new_loop([dim.extent for dim in dims[:split]], write)


def _new_loop(extents: Sequence[int], write: Callable[[Cloner, Sequence[Index]], None]) -> _Loop:
    cloner, axes = Cloner(), [ir.axis(extent) for extent in extents]
    with cloner.builder.map(axes) as new:
        write(cloner, [axis.index for axis in axes])
    return new, cloner.builder.body[:-1]


def _holding(loop: ir.Map, hoisted: list[ir.Statement]) -> ir.Map:
    """They will be hoisted again when it is scheduled, and so are no part of its cost."""
    loop.body[:0] = hoisted
    return loop


def _run_at(cloner: Cloner, loop: ir.Map, dims: Sequence[Dim], position: Sequence[Index]) -> None:
    for dim, index in zip(dims, position):
        cloner.variables.update(dim.at(index))
    cloner.run(loop.body)
