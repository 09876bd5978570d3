"""Finds a batch in a loop: an axis of its state along which no trip mixes anything, as `vmap` makes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fusewright.ir.graph.attributes import WindowDim
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.ops.traits import STEPS
from fusewright.ir.graph.trip_counts import position
from fusewright.ir.lapack import routine_of
from fusewright.passes.cost.routines import writes_out
from fusewright.passes.rewrites.batch_masks import Mask, any_of, number_alike
from fusewright.passes.rewrites.windowing import indices_axis, operand_axes

Axis = int | None  # that along which a value is cut, or None if it is needed whole
Key = TypeVar("Key")
Entry = TypeVar("Entry")


class Mixed(Exception):
    """Something reads across the batch."""


def changing(loop: Instruction) -> list[int]:
    return [n for n, value in enumerate(loop.attrs["body"].root.operands) if position(value) != n]


@dataclass
class Batch:
    """How to cut each value that a loop needs. An axis may have several neighbours for each of the `rows`."""

    loop: Instruction
    rows: int
    mask: Mask | None
    axes: dict[Instruction, dict[Axis, Sequence[Axis]]] = field(default_factory=dict)  # and those of its operands
    states: dict[Instruction, dict[int, Axis]] = field(default_factory=dict)  # for this loop and those inside
    tests: dict[Instruction, list[tuple[Instruction, Axis]]] = field(default_factory=dict)  # the first may be by row
    owners: dict[Instruction, Instruction] = field(default_factory=dict)  # of a parameter: its loop, or its tuple
    results: dict[Instruction, dict[tuple[int, Axis], None]] = field(default_factory=dict)  # of conditionals
    _added: list[tuple[dict[Any, Any], Any]] = field(default_factory=list)  # to those tables, by the last attempt

    def cut_state(self, number: int, axis: Axis) -> bool:
        """Follows what that needs. If something there reads across the batch, nothing changes."""
        self._added.clear()
        try:
            self._follow(number, axis)
        except Mixed:
            for table, key in self._added:
                del table[key]
            return False
        return True

    def _set_default(self, table: dict[Key, Entry], key: Key, entry: Entry) -> Entry:
        if key not in table:
            self._added.append((table, key))
        return table.setdefault(key, entry)

    def _follow(self, number: int, axis: Axis) -> None:
        pending = self._state(self.loop, number, axis)
        while pending:
            value, axis = pending.pop()
            known = self._set_default(self.axes, value, {})
            if axis in known:
                continue
            self._set_default(known, axis, ())
            first = value.operands[0] if value.operands else value
            if (at := position(value)) is not None and (owner := self.owners[first]).opcode == "while":
                pending += self._state(owner, at, axis)
            elif at is not None:
                pending.append((owner.operands[at], axis))
            elif first.opcode == "conditional":
                pending += self._case(first, value.attrs["index"], axis)
            elif first.opcode == "while":
                pending += self._state(first, value.attrs["index"], axis)
            else:
                known[axis] = self._operand_axes(value, axis)
                pending += zip(value.operands, known[axis])

    def _state(self, loop: Instruction, number: int, axis: Axis) -> list[tuple[Instruction, Axis]]:
        needed: list[tuple[Instruction, Axis]] = []
        if loop not in self.states:
            self._set_default(self.states, loop, {})
            self.owners.update((part.parameters[0], loop) for part in loop.called())
            needed += self._set_default(self.tests, loop, self._tests(loop))
        new = loop.attrs["body"].root.operands[number]
        if position(new) != number:
            if self._set_default(self.states[loop], number, axis) != axis:
                raise Mixed
            needed.append((new, axis))
        return needed if loop is self.loop else [*needed, (loop.operands[0].operands[number], axis)]

    def _case(self, choice: Instruction, number: int, axis: Axis) -> list[tuple[Instruction, Axis]]:
        """All rows take the same one."""
        selector, *operands = choice.operands
        self._set_default(self._set_default(self.results, choice, {}), (number, axis), None)
        self.owners.update((case.parameters[0], operand) for case, operand in zip(choice.called(), operands))
        return [(selector, None), *((case.root.operands[number], axis) for case in choice.called())]

    def _tests(self, loop: Instruction) -> list[tuple[Instruction, Axis]]:
        condition = loop.attrs["condition"]
        if loop is self.loop and self.mask:
            tests = [(self.mask.value, self.mask.value.shape.dims.index(self.rows))]
            return [*tests, *((shared, None) for shared in self.mask.shared_tests)]
        if (each := any_of(condition.root)) and self.rows in each.shape.dims:
            return [(each, each.shape.dims.index(self.rows))]
        return [(condition.root, None)]

    def finished_rows_rest(self) -> bool:
        """A loop that runs while any row's test holds may end sooner for a part, if it leaves the other rows alone."""
        for loop, ((test, axis), *_) in self.tests.items():
            numbers = number_alike(loop.called()) if axis is not None else {}
            must_rest = self.mask.guarded if loop is self.loop and self.mask else self.states[loop]
            for number in must_rest if numbers else ():
                new = loop.attrs["body"].root.operands[number]
                if new.opcode != "select" or position(new.operands[2]) != number:
                    return False
                mask, along = new.operands[0], self.states[loop][number]
                while mask.opcode in ("broadcast", "reshape") and numbers[mask] != numbers[test]:
                    mask, (along,) = mask.operands[0], self.axes[mask][along]
                if (numbers[mask], along) != (numbers[test], axis):
                    return False
        return True

    def _operand_axes(self, value: Instruction, axis: Axis) -> Sequence[Axis]:
        if value.opcode in STEPS and not _is_written_out(value):
            raise Mixed
        if axis is None:
            return [None] * len(value.operands)
        if (found := _operand_axes(value, axis, self.rows)) is None:
            raise Mixed
        return found


def _is_written_out(call: Instruction) -> bool:
    """Is it a routine that kernels compute?"""
    routine = routine_of(call) if call.opcode == "custom-call" else None
    return bool(routine and writes_out(call, routine))


def _operand_axes(value: Instruction, axis: int, rows: int) -> Sequence[Axis] | None:
    opcode, attrs, operands = value.opcode, value.attrs, value.operands
    dims = next(iter(value.shape.leaves())).dims
    count = len(list(value.shape.leaves()))

    def first(number: int, holds: bool = True, along: int = axis) -> Sequence[Axis] | None:
        """So many operands run with the result, and the others are needed whole."""
        is_whole = holds and all(x.shape.dims[along] == dims[axis] for x in operands[:number])
        return [along] * number + [None] * (len(operands) - number) if is_whole else None

    match opcode:
        case "constant":
            return []
        case "get-tuple-element":
            return [axis]
        case "reshape":
            old = operands[0].shape.dims
            same = (n for n, size in enumerate(old) if math.prod(old[:n]) == math.prod(dims[:axis]) and size > 1)
            return next(([n] for n in same if not old[n] % rows), None)
        case "slice":
            return first(1)
        case "dynamic-slice":
            return first(1) or first(0)
        case "dynamic-update-slice":
            return first(2)
        case "pad":
            return first(1, not any(attrs["padding"][axis]))
        case "reverse" | "sort":
            return first(len(operands), axis not in attrs["dimensions"])
        case "topk":
            return first(1, axis < len(dims) - 1)
        case "reduce":
            return first(count, along=[n for n in range(operands[0].shape.rank) if n not in attrs["dimensions"]][axis])
        case "reduce-window":
            return first(count, attrs["window"][axis] == WindowDim(1))
        case "convolution":
            labels = attrs["dim_labels"]
            return first(1, axis == labels.output_batch and attrs["batch_group_count"] == 1, labels.input_batch)
        case "custom-call":
            return first(len(operands), axis < operands[0].shape.rank - 2)
        case "gather":
            return _gather_axes(value, axis)
        case "scatter":
            return _scatter_axes(value, axis, count)
    sources = operand_axes(value, axis)
    return None if sources is None else [source and source[1] for source in sources]


def _gather_axes(gather: Instruction, axis: int) -> Sequence[Axis] | None:
    attrs, x = gather.attrs, gather.operands[0].shape
    if axis not in attrs["offset_dims"]:
        own = indices_axis(gather, axis, attrs["offset_dims"])
        return [dict(zip(attrs["start_indices_batching_dims"], attrs["operand_batching_dims"])).get(own), own]
    kept = [n for n in range(x.rank) if n not in (*attrs["collapsed_slice_dims"], *attrs["operand_batching_dims"])]
    own = kept[attrs["offset_dims"].index(axis)]
    return [own, None] if attrs["slice_sizes"][own] == x.dims[own] else None


def _scatter_axes(scatter: Instruction, axis: int, count: int) -> Sequence[Axis] | None:
    attrs, x, updates = scatter.attrs, scatter.operands[0].shape, scatter.operands[-1].shape
    window, batching = attrs["update_window_dims"], attrs["input_batching_dims"]
    if axis in batching:
        own = attrs["scatter_indices_batching_dims"][batching.index(axis)]
        points = [n for n in range(updates.rank) if n not in window]
        return [*[axis] * count, own, *[points[own - (own > attrs["index_vector_dim"])]] * count]
    kept = [n for n in range(x.rank) if n not in (*attrs["inserted_window_dims"], *batching)]
    if axis not in kept or updates.dims[own := window[kept.index(axis)]] != x.dims[axis]:
        return None
    return [*[axis] * count, None, *[own] * count]
