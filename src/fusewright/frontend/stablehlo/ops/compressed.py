"""The factors of a `dot_general` that come with scales for their blocks, or with their zeros left out."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.frontend.stablehlo.attributes import Attributes
from fusewright.frontend.stablehlo.ops.operands import check_tensors
from fusewright.frontend.stablehlo.tree import Operation
from fusewright.frontend.stablehlo.types import spell
from fusewright.ir.graph.dtypes import F32, F64, S32, DType
from fusewright.ir.graph.tensors import Tensor, iota


def plain_factors(op: Operation, operands: Sequence[Tensor]) -> list[Tensor]:
    """The two matrices that the operands stand for."""
    scalings, sparsities = (
        op.attributes.record(f"{kind}_config", Attributes()) for kind in ("block_scaling", "sparsity")
    )
    if len(operands) == 2 and not (scalings.entries or sparsities.entries):
        return list(operands)
    check_tensors(*operands)
    working = _working_type([op.results[0].shape.dtype, *(x.dtype for x in operands)])
    unused = set(range(2, len(operands)))

    def named(config: Attributes, name: str) -> Tensor:
        if not 2 <= (index := config.integer(name)) < len(operands):
            raise config.wrong(name, "the number of an operand after the two factors")
        unused.discard(index)
        return operands[index]

    factors = []
    for side, x in zip(("lhs", "rhs"), operands):
        x = x.convert(working)
        if scaling := scalings.record(side, None):
            if "zero_idx" in scaling.entries:
                x -= _for_each_element(named(scaling, "zero_idx"), x, scaling)
            x *= _for_each_element(named(scaling, "scale_idx"), x, scaling)
        if sparsity := sparsities.record(side, None):
            x = _with_zeros(x, named(sparsity, "idx"), sparsity)
        factors.append(x)
    if unused:
        raise Error(f"has {len(operands)} operands, but neither scales nor sparsity use number {min(unused)}")
    return factors


def _working_type(dtypes: Sequence[DType]) -> DType:
    """The first is the result's. The type that a factor is stored in may hold neither a scaled element nor zero."""
    richest = max(dtypes, key=lambda dtype: (dtype.richness, dtype.bits))
    return dtypes[0] if richest.is_integer else richest if richest.is_complex or richest is F64 else F32


def _for_each_element(by_block: Tensor, x: Tensor, config: Attributes) -> Tensor:
    def for_each_axis(name: str) -> tuple[int, ...]:
        """Where one is 0, it follows from the shapes."""
        numbers = config.integers(name, [0] * x.rank)
        if len(numbers) != x.rank or any(number < 0 for number in numbers):
            raise config.wrong(name, f"a size for each axis of {spell(x.node.shape)}")
        return numbers

    blocks, steps, strides = map(for_each_axis, ("block_sizes", "steps", "strides"))
    if by_block.rank != x.rank:
        raise Error(f"needs {spell(by_block.node.shape)} to have the rank of {spell(x.node.shape)}, which it scales")
    if not x.node.shape.size:
        return x
    spread = by_block.convert(x.dtype)
    for axis, size in enumerate(x.dims):
        count = by_block.dims[axis]
        block = min(blocks[axis], size) or size // max(count, 1)
        if count * block < size:
            raise Error(f"cannot cover axis {axis} of {spell(x.node.shape)} with {count} blocks of {block}")
        spread = _repeated(spread, axis, size, block, steps[axis] or block, strides[axis] or block)
    return spread


def _repeated(x: Tensor, axis: int, size: int, block: int, step: int, stride: int) -> Tensor:
    """A block is runs of `step` elements that start `stride` apart, with the runs of its neighbours between them."""
    needed, side_by_side = -(-size // block), stride // step
    if block % step or stride % step or (side_by_side > 1 and size % (block * side_by_side)):
        raise Error(f"cannot cut {size} elements into blocks of {block}, in runs of {step} that start {stride} apart")
    before, after = x.dims[:axis], x.dims[axis + 1 :]
    groups = x.slice(axis, 0, needed).reshape(*before, needed // side_by_side, side_by_side, *after)
    dims = (*groups.dims[: axis + 1], block // step, side_by_side, step, *after)
    runs = groups.spread(dims, (n for n in range(len(dims)) if n not in (axis + 1, axis + 3)))
    return runs.reshape(*before, needed * block, *after).slice(axis, 0, size)


def _with_zeros(x: Tensor, slots: Tensor, config: Attributes) -> Tensor:
    """Each element stands for a group, whose members are `stride` apart, and its slot says which of them it is."""
    axis, group, stride = map(config.integer, ("dimension", "block_size", "stride"))
    if config.integer("num_non_zero") != 1:
        raise config.wrong("num_non_zero", "1, since no other sparsity is supported")
    if not 0 <= axis < x.rank:
        raise config.wrong("dimension", f"an axis of {spell(x.node.shape)}")
    if group < 1:
        raise config.wrong("block_size", "above 0")
    if stride < 1 or x.dims[axis] % stride:
        raise config.wrong("stride", f"a divisor of {x.dims[axis]}")
    if slots.dims != x.dims or not slots.dtype.is_integer:
        raise Error(f"needs an integer slot for each element of {spell(x.node.shape)}, not {spell(slots.node.shape)}")
    before, after = x.dims[:axis], x.dims[axis + 1 :]
    apart = (*before, x.dims[axis] // stride, 1, stride, *after)
    members = iota(x.maker, S32, (group, *[1] * (1 + len(after))))
    dense = slots.convert(S32).reshape(*apart).equal(members).select(x.reshape(*apart), 0)
    return dense.reshape(*before, x.dims[axis] * group, *after)
