"""Rules of sort and top-k."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fusewright.ir.graph.instructions import Instruction
from fusewright.reference.graph.numbers import order_key
from fusewright.reference.graph.rules import Machine, Value, rule
from fusewright.runtime.arguments import nest


@rule("sort")
def sort(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Value:
    """Always stable, and a permutation of each row even if the comparator is no order."""
    (axis,) = instruction.attrs["dimensions"]
    if not operands[0].size:
        return nest(instruction.shape, iter(operands))
    dims = np.moveaxis(operands[0], axis, -1).shape
    flat = [np.moveaxis(x, axis, -1).ravel() for x in operands]

    def precedes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return machine.map(instruction.attrs["to_apply"], [x[side] for x in flat for side in (first, second)])[0]

    order = np.arange(flat[0].size).reshape(-1, dims[-1])
    for level in range((dims[-1] - 1).bit_length()):
        order = _merge_runs(order, 1 << level, precedes)
    return nest(instruction.shape, (np.moveaxis(x[order].reshape(dims), -1, axis) for x in flat))


def _merge_runs(order: np.ndarray, run: int, precedes: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """Merge each pair of sorted runs in each row. All of the left runs' elements search their right runs at once."""
    length = order.shape[1]
    columns = np.arange(length)
    is_left = columns // run % 2 == 0
    left = columns[is_left]
    right_start = np.minimum((left // run + 1) * run, length)
    right_size = np.minimum(run, length - right_start)
    elements = order[:, left]
    ahead = np.zeros(elements.shape, np.int64)  # how many of the right run go before the element
    for bit in reversed(range(run.bit_length())):
        trial = ahead + (1 << bit)
        others = np.take_along_axis(order, np.minimum(right_start + trial - 1, length - 1), axis=1)
        ahead = np.where((trial <= right_size) & precedes(others, elements), trial, ahead)
    # Under a true order the counts rise along a run already. Making sure of it keeps the targets distinct.
    ahead = np.maximum.accumulate(ahead + 2 * (left - left % run), axis=1) - 2 * (left - left % run)
    from_left = np.zeros(order.shape, np.bool_)
    np.put_along_axis(from_left, left + ahead, True, axis=1)
    merged = np.empty_like(order)
    merged[from_left] = elements.ravel()
    merged[~from_left] = order[:, ~is_left].ravel()
    return merged


@rule("topk")
def top_k(machine: Machine, instruction: Instruction, x: np.ndarray) -> Value:
    keys = ~order_key(x) if instruction.attrs["largest"] else order_key(x)
    chosen = np.argsort(keys, axis=-1, kind="stable")[..., : instruction.attrs["k"]]
    return np.take_along_axis(x, chosen, axis=-1), chosen.astype(np.int32)
