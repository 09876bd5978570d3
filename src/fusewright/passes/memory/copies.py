"""Copies as kernels, which a schedule can share among threads."""

from __future__ import annotations

from fusewright.ir.indexing import ZERO
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.builder import Builder
from fusewright.ir.kernel.ir import Buffer, Kernel
from fusewright.ir.program.steps import Copy, Launch, Program, step_lists
from fusewright.passes.cost import program as cost

# Why a copy is made, and what the program's author can do about it.
REASONS = {
    "argument": (
        "an argument is updated, or starts a loop's state, and the caller's array must not change",
        "Donate the argument, with donate= or donate_argnums=, if you do not need it afterwards.",
    ),
    "constant": (
        "a constant is updated, or starts a loop's state",
        "This is the cost of filling the array. It matters only if the array is large and the copy is in a loop.",
    ),
    "outer": (
        "a value from outside a loop or a branch is changed or returned inside it, and has to survive that",
        "Carry the value in the loop's state, or make the conditional its last reader.",
    ),
    "needed": (
        "the old value is still needed after it is updated, or after the loop that starts from it",
        "Take what you need of the old value first, and let the update depend on that.",
    ),
    "overlap": (
        "the step reads the old value while it writes the new one",
        "Read from the updated array itself, and give each part of a loop's state an array of its own.",
    ),
    "returned": (
        "a result is an argument, a constant or another result, and each result needs memory of its own",
        "Leave it out of the results, or donate the argument.",
    ),
    "occupied": (
        "the new value is made while the one whose memory it is to take is still being read",
        "Compute each element of the new state from the same element of the old, or update a slice of it.",
    ),
    "shifted": (
        "the value moves to another place in a loop's state or a conditional's results",
        "Keep each array at one position, or write out two trips of a loop that exchanges two arrays.",
    ),
    "reordered": (
        "on one side of it the array is kept with its batch last, where vectors can load it",
        "The kernels save more than this costs. An array whose batch is last already is not transposed.",
    ),
    "swapped": (
        "a loop alternates between two buffers, and neither may be the caller's array",
        "It is made once, and saves a copy in every trip.",
    ),
}


def launch_large_copies(program: Program) -> None:
    for steps in step_lists(program):
        for n, step in enumerate(steps):
            if isinstance(step, Copy) and step.source.size >= cost.SHARED_COPY_ELEMENTS:
                builder, args = Builder(), [step.source, step.target]
                write_copy(builder, *args)
                steps[n] = Launch("copy", Kernel(tuple(args), builder.body), args, [step.target], copy=step)


def write_copy(builder: Builder, source: Buffer, target: Buffer) -> None:
    if source.size == 1:
        builder.store(target, ZERO, builder.load(source, ZERO))
        return
    axis = ir.axis(source.size)
    with builder.map([axis]):
        builder.store(target, axis.index, builder.load(source, axis.index))
