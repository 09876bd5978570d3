"""The ops that combine or order elements, most of them by a region."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.frontend.stablehlo.attributes import Attributes, Entry, Symbol
from fusewright.frontend.stablehlo.ops.operands import check_one_each, constant_integers, pairs, window
from fusewright.frontend.stablehlo.scope import Made, Scope, rule
from fusewright.frontend.stablehlo.tree import Operation, Region
from fusewright.ir.graph.dtypes import DType
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.tensors import Composer, Tensor, tensors


def promoted(operands: Sequence[Tensor], combiner: Region) -> list[Tensor]:
    """StableHLO lets a combiner work in wider types than its operands have. They go with its parameters in turn."""
    dtypes = [parameter.shape.dtype for parameter in combiner.parameters[: len(combiner.parameters) // 2]]
    if not dtypes:
        raise Error("needs a combiner with two parameters for each input", combiner.place)
    return [_widened(x, dtypes[at % len(dtypes)]) for at, x in enumerate(operands)]


def _widened(x: Tensor, dtype: DType) -> Tensor:
    is_same_kind = x.dtype.kind is dtype.kind or (x.dtype.is_integer and dtype.is_integer)
    return x.convert(dtype) if is_same_kind and x.dtype.bits <= dtype.bits else x


@rule("reduce", regions=1, results=None)
def reduce(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    axes, (region,) = op.attributes.integers("dimensions"), op.regions
    return scope.emit("reduce", op, *promoted(operands, region), dimensions=axes, to_apply=scope.closed(region))


@rule("reduce_window", regions=1, results=None)
def reduce_window(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    dims = window(op.attributes, op.attributes.integers("window_dimensions"), "base_dilations", "window_dilations")
    (region,) = op.regions
    return scope.emit("reduce-window", op, *promoted(operands, region), window=dims, to_apply=scope.closed(region))


@rule("dynamic_reduce_window", results=None)
def dynamic_reduce_window(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"
    callees = op.attributes.listed("called_computations", Symbol, "a list of functions' names")
    if len(operands) < len(names) + 2 or len(callees) != 1:
        raise Error(f"needs arrays, initial values, {', '.join(names)}, and a combiner in called_computations")
    lists = {name: constant_integers(x, name) for name, x in zip(names, operands[-len(names) :])}
    padding = lists.pop("padding")
    given = Attributes({name: Entry(list(values), op.place) for name, values in lists.items()})
    dims = window(given, lists[names[0]], *names[2:4], padding=pairs(padding))
    combiner = scope.program.function(callees[0])
    return scope.emit("reduce-window", op, *operands[: -len(names)], window=dims, to_apply=combiner)


@rule("select_and_scatter", 3, regions=2)
def select_and_scatter(scope: Scope, op: Operation, x: Tensor, *others: Tensor) -> Made:
    dims = window(op.attributes, op.attributes.integers("window_dimensions", (1,) * x.rank))
    select, scatter = map(scope.closed, op.regions)
    wide, *rest = promoted([x, *others], op.regions[1])
    if wide.dtype is not x.dtype:  # HLO has one type for both regions, and narrowing again is exact
        narrow = select

        def select_narrowed(inner: Composer, *pair: Instruction) -> Instruction:
            return inner.add("call", *(each.convert(x.dtype).node for each in tensors(inner, pair)), to_apply=narrow)

        select = scope.scalar_function([wide.dtype] * 2, select_narrowed)
    return scope.emit("select-and-scatter", op, wide, *rest, window=dims, select=select, scatter=scatter)


@rule("scatter", regions=1, results=None)
def scatter(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    numbers, (region,), count = op.attributes.record("scatter_dimension_numbers"), op.regions, len(operands) // 2
    names = "update_window_dims inserted_window_dims scatter_dims_to_operand_dims input_batching_dims"
    return scope.emit(
        "scatter",
        op,
        *promoted(operands[:count], region),
        *operands[count : count + 1],
        *promoted(operands[count + 1 :], region),
        **{name: numbers.integers(name, ()) for name in (*names.split(), "scatter_indices_batching_dims")},
        index_vector_dim=numbers.integer("index_vector_dim", 0),
        indices_are_sorted=op.attributes.flag("indices_are_sorted"),
        unique_indices=op.attributes.flag("unique_indices"),
        to_apply=scope.closed(region),
    )


@rule("map", regions=1)
def map_(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    axes = op.attributes.integers("dimensions")
    return scope.emit("map", op, *operands, dimensions=axes, to_apply=scope.closed(op.regions[0]))


@rule("sort", regions=1, results=None)
def sort(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    axis, is_stable = op.attributes.integer("dimension", -1), op.attributes.flag("is_stable")
    if operands and -operands[0].rank <= axis < 0:
        axis += operands[0].rank
    return scope.emit(
        "sort", op, *operands, dimensions=(axis,), is_stable=is_stable, to_apply=scope.closed(op.regions[0])
    )


@rule("chlo.top_k", 1, results=2)
@rule("dynamic_top_k", 2, results=2)
def top_k(scope: Scope, op: Operation, x: Tensor, *count: Tensor) -> Made:
    op.attributes.ignore("is_stable")
    counts = constant_integers(count[0], "k") if count else (op.attributes.integer("k"),)
    check_one_each(1, k=counts)
    return scope.emit("topk", op, x, k=counts[0], largest=op.attributes.flag("largest", True))


@rule("chlo.scan", regions=1, results=None)
def scan(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    counts = op.attributes.integers("operandSegmentSizes")
    if len(counts) != 2 or sum(counts) != len(operands):
        raise op.attributes.wrong("operandSegmentSizes", "the numbers of inputs and of carries")
    op.attributes.ignore("resultSegmentSizes", "scan_dim_size")
    return scope.emit(
        "scan",
        op,
        *operands,
        dimensions=(op.attributes.integer("dimension"),),
        num_carries=counts[1],
        is_reverse=op.attributes.flag("is_reverse"),
        is_associative=op.attributes.flag("is_associative", None),
        to_apply=scope.closed(op.regions[0]),
    )
