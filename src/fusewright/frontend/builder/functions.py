"""What each op passes to its functions, and how it hands them the values that they capture."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fusewright.errors import Error
from fusewright.frontend.builder.scopes import Scope
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.ops.checks import check_call, one_or_tuple, scalars
from fusewright.ir.graph.shapes import Shape


class Traced(NamedTuple):
    computation: Computation
    captured: list[Instruction]  # the arguments for its last parameters


# From a function, its parameters' shapes, and the shape that numbers among its results should take.
Tracer = Callable[[Any, Sequence[Shape], Shape | None], Traced]


def add_with_functions(
    scope: Scope,
    opcode: str,
    operands: Sequence[Instruction],
    functions: Mapping[str, Any],
    attrs: dict[str, Any],
    trace: Tracer,
) -> Instruction:
    shapes = [operand.shape for operand in operands]
    if opcode == "while":
        return _loop(
            scope, operands[0], trace(functions["condition"], shapes, None), trace(functions["body"], shapes, shapes[0])
        )
    if opcode == "conditional":
        return _conditional(scope, operands, functions["branch_computations"], trace)
    for name, function in functions.items():
        if opcode in ("call", "fusion"):
            attrs[name], captured = trace(function, shapes, None)
            operands = [*operands, *captured]
        elif isinstance(function, list):
            attrs[name] = tuple(_closed(opcode, trace(each, shapes, None)) for each in function)
        else:
            attrs[name] = _closed(opcode, trace(function, *_signature(opcode, shapes, attrs)))
    return scope.add(opcode, *operands, **attrs)


def _signature(opcode: str, shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> tuple[list[Shape], Shape | None]:
    if opcode == "map":
        return scalars(shapes), None
    if opcode == "sort":
        return [element for element in scalars(shapes) for _ in range(2)], None
    if opcode == "scan":
        count, axes = len(shapes) - attrs["num_carries"], attrs.get("dimensions", ())
        slices = [
            Shape(x.dtype, (size for axis, size in enumerate(x.dims) if axis not in axes)) for x in shapes[:count]
        ]
        return [*slices, *shapes[count:]], None
    combined = scalars(shapes[: max(1, len(shapes) // 2) if opcode in ("reduce", "reduce-window", "scatter") else 1])
    return combined * 2, one_or_tuple(combined)


def _closed(opcode: str, traced: Traced) -> Computation:
    if traced.captured:
        raise Error(
            f"{opcode}'s function '{traced.computation.name}' uses '{traced.captured[0].name}' from outside it,"
            " and may use only its own arguments and scalar constants"
        )
    return traced.computation


def _loop(scope: Scope, start: Instruction, condition: Traced, body: Traced) -> Instruction:
    """What is captured rides along beside the state."""
    captured = list(dict.fromkeys([*condition.captured, *body.captured]))
    if not captured:
        return scope.add("while", start, condition=condition.computation, body=body.computation)
    try:  # here, so that a message speaks of the state as the caller wrote it
        check_call(body.computation, [x.shape for x in (start, *body.captured)], start.shape)
    except Error as error:
        raise Error(f"while {error.cause}") from None
    whole = scope.add("tuple", start, *captured)
    loop = scope.add(
        "while",
        whole,
        condition=_unpacking(scope, condition, whole),
        body=_unpacking(scope, body, whole, passes_on=True),
    )
    return scope.add("get-tuple-element", loop, index=0)


def _conditional(scope: Scope, operands: Sequence[Instruction], functions: Sequence[Any], trace: Tracer) -> Instruction:
    selector, *arguments = operands
    if len(arguments) != len(functions):
        raise Error(
            f"conditional takes a selector and an operand for each of its {len(functions)} branches,"
            f" but has {len(arguments)}"
        )
    branches: list[Computation] = []
    for n, function in enumerate(functions):
        traced = trace(function, [arguments[n].shape], branches[0].root.shape if branches else None)
        if traced.captured:
            arguments[n] = scope.add("tuple", arguments[n], *traced.captured)
        branches.append(_unpacking(scope, traced, arguments[n]) if traced.captured else traced.computation)
    return scope.add("conditional", selector, *arguments, branch_computations=tuple(branches))


def _unpacking(scope: Scope, traced: Traced, whole: Instruction, passes_on: bool = False) -> Computation:
    """A computation of a tuple like `whole`, which holds a function's argument and then what is captured."""
    inner = Scope(traced.computation.name, scope)
    argument, *rest = inner.elements(inner.parameter(whole.shape))
    standing_for = dict(zip(whole.operands[1:], rest))
    result = inner.add("call", argument, *(standing_for[x] for x in traced.captured), to_apply=traced.computation)
    return inner.finish(inner.add("tuple", result, *rest) if passes_on else result)
