"""Calls, loops, branches and tokens."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.errors import Error
from fusewright.frontend.stablehlo.ops.operands import constant_value
from fusewright.frontend.stablehlo.scope import Made, Scope, rule
from fusewright.frontend.stablehlo.tree import Operation, Region, Value
from fusewright.frontend.stablehlo.types import all_fit, spell, spell_all
from fusewright.ir.graph.dtypes import PRED, S32
from fusewright.ir.graph.instructions import Instruction
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor, tensors


@rule("func.call composite", regions=None, results=None)
def call(scope: Scope, op: Operation, *operands: Tensor) -> Made:
    op.attributes.ignore("name", "version", "composite_attributes", "arg_attrs", "res_attrs", "no_inline")
    symbol = op.attributes.symbol("callee" if op.name == "func.call" else "decomposition")
    return scope.emit("call", op, *operands, to_apply=scope.program.function(symbol, [x.node for x in operands]))


def _passed_captures(scope: Scope, regions: Sequence[Region]) -> list[Value]:
    """What the regions use from outside and must be handed. Constants are copied instead, so that they still fold."""
    captures = {value: None for region in regions for value in region.captures}
    return [value for value in captures if constant_value(scope.values[value]) is None]


def _run_on_tuple(
    scope: Scope, region: Region, state: Shape, captures: list[Value], returned: Sequence[Shape]
) -> tuple[Scope, list[Instruction], Sequence[Instruction]]:
    """The region's scope, its results and its captures, given a tuple of its arguments and then `captures`."""
    inner = scope.inner()
    parts = inner.elements(inner.add("parameter", shape=state, number=0))
    count = len(parts) - len(captures)
    inner.values.update(zip(captures, parts[count:]))
    for value in region.captures:
        if value not in inner.values:
            inner.copy_in(value, scope.values[value])
    results = inner.run(region, parts[:count])
    if not all_fit(shapes := tuple(result.shape for result in results), returned):
        cause = f"needs this region to return {spell_all(tuple(returned))}, but it returns {spell_all(shapes)}"
        raise Error(cause, region.operations[-1].place)
    return inner, results, parts[count:]


@rule("while", regions=2, results=None)
def while_(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    captures = _passed_captures(scope, op.regions)
    state = scope.add("tuple", *(x.node for x in operands), *(scope.values[value] for value in captures))
    inner, results, _ = _run_on_tuple(scope, op.regions[0], state.shape, captures, [Shape(PRED)])
    condition = inner.finish(results)
    inner, results, kept = _run_on_tuple(scope, op.regions[1], state.shape, captures, [x.node.shape for x in operands])
    loop = scope.add("while", state, condition=condition, body=inner.finish([*results, *kept], as_tuple=True))
    return [scope.add("get-tuple-element", loop, index=index) for index in range(len(operands))]


@rule("if", 1, regions=2, results=None)
@rule("case", 1, regions=None, results=None)
def conditional(scope: Scope, op: Operation, selector: Tensor) -> Made:
    if not selector.node.shape.matches(wanted := Shape(PRED if op.name == "stablehlo.if" else S32)):
        raise Error(f"needs its operand to be {spell(wanted)}, but got {spell(selector.node.shape)}")
    states, branches = [], []
    for region in op.regions:
        captures = _passed_captures(scope, [region])
        states.append(scope.add("tuple", *(scope.values[value] for value in captures)))
        inner, results, _ = _run_on_tuple(scope, region, states[-1].shape, captures, [x.shape for x in op.results])
        branches.append(inner.finish(results))
    return scope.emit("conditional", op, selector, *tensors(scope, states), branch_computations=tuple(branches))


@rule("optimization_barrier", results=None)
def optimization_barrier(scope: Scope, op: Operation, *operands: Tensor) -> Sequence[Made]:
    return scope.elements(scope.add("opt-barrier", scope.add("tuple", *(x.node for x in operands))))


@rule("after_all")
@rule("create_token", 0)
def after_all(scope: Scope, op: Operation, *tokens: Tensor) -> Made:
    return scope.emit("after-all", op, *tokens)
