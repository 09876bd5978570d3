"""Shape rules of tuples, tokens, calls and control flow."""

from __future__ import annotations

from typing import Any

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.dtypes import PRED, S32, TOKEN, U32
from fusewright.ir.graph.instructions import Computation
from fusewright.ir.graph.ops.checks import check_call, check_operand
from fusewright.ir.graph.ops.table import COMPUTATION, FLAG, INTEGER, Attr, op, optional
from fusewright.ir.graph.ops.traits import (
    EFFECTFUL,
    GIVEN,
    STEPS,
)
from fusewright.ir.graph.shapes import Shape


@op("tuple", STEPS, arrays_only=False)
def tuple_shape(*elements: Shape) -> Shape:
    return Shape.tuple_of(elements)


@op("get-tuple-element", GIVEN, arrays_only=False, index=INTEGER)
def get_tuple_element_shape(x: Shape, *, index: int) -> Shape:
    if not x.is_tuple:
        raise Error(f"takes a tuple, but got {x}")
    if not 0 <= index < len(x.elements):
        raise Error(f"has index={index}, which is out of range for {x}")
    return x.elements[index]


@op("copy", arrays_only=False)
@op("opt-barrier", STEPS, arrays_only=False)
def identity_shape(x: Shape) -> Shape:
    return x


@op("domain", arrays_only=False, domain=Attr(codecs.OPAQUE))
def domain_shape(x: Shape, *, domain: str) -> Shape:
    return x


@op("copy-start", arrays_only=False)
def copy_start_shape(x: Shape) -> Shape:
    return Shape.tuple_of((x, x, Shape(U32)))


@op("copy-done", arrays_only=False)
def copy_done_shape(started: Shape) -> Shape:
    if not started.elements or not started.matches(copy_start_shape(started.elements[0])):
        raise Error(f"takes the result of a copy-start, but got {started}")
    return started.elements[0]


@op("after-all", GIVEN, arrays_only=False)
def after_all_shape(*predecessors: Shape) -> Shape:
    return Shape(TOKEN)


@op("add-dependency", arrays_only=False)
def add_dependency_shape(x: Shape, predecessor: Shape) -> Shape:
    return x


@op("call", arrays_only=False, to_apply=COMPUTATION, is_composite=FLAG)
def call_shape(*arguments: Shape, to_apply: Computation, is_composite: bool) -> Shape:
    check_call(to_apply, arguments)
    return to_apply.root.shape


@op(
    "fusion",
    arrays_only=False,
    kind=Attr(codecs.one_of("kLoop", "kInput", "kOutput", "kCustom"), "kLoop"),
    calls=COMPUTATION,
)
def fusion_shape(*arguments: Shape, kind: str, calls: Computation) -> Shape:
    check_call(calls, arguments)
    return calls.root.shape


@op("while", STEPS, arrays_only=False, condition=COMPUTATION, body=COMPUTATION)
def while_shape(state: Shape, *, condition: Computation, body: Computation) -> Shape:
    check_call(condition, [state], Shape(PRED))
    check_call(body, [state], state)
    return state


@op("conditional", STEPS, arrays_only=False, branch_computations=Attr(codecs.COMPUTATIONS))
def conditional_shape(selector: Shape, *arguments: Shape, branch_computations: tuple[Computation, ...]) -> Shape:
    count = len(branch_computations)
    if not count or len(arguments) != count:
        raise Error(f"takes a selector and an operand for each of its {count} branches, but has {len(arguments)}")
    check_operand("its selector", selector, Shape(PRED if selector.dtype is PRED and count == 2 else S32))
    result = branch_computations[0].root.shape
    for branch, argument in zip(branch_computations, arguments):
        check_call(branch, [argument], result)
    return result


@op(
    "custom-call",
    STEPS,
    EFFECTFUL,
    arrays_only=False,
    custom_call_target=Attr(codecs.STRING),
    operand_layout_constraints=optional(codecs.SHAPES),
    custom_call_has_side_effect=FLAG,
    output_to_operand_aliasing=optional(codecs.OPAQUE),
    called_computations=optional(codecs.COMPUTATIONS, ()),
    to_apply=optional(codecs.COMPUTATION),
    window=optional(codecs.WINDOW),
    dim_labels=optional(codecs.DIM_LABELS),
    feature_group_count=optional(codecs.INTEGER, 1),
    batch_group_count=optional(codecs.INTEGER, 1),
    api_version=optional(codecs.WORD),
    backend_config=optional(codecs.OPAQUE),
)
def custom_call_shape(*operands: Shape, declared: Shape, **attrs: Any) -> Shape:
    layouts = attrs["operand_layout_constraints"]
    if layouts is not None and not Shape.tuple_of(layouts).matches(Shape.tuple_of(operands)):
        raise Error(f"has operand_layout_constraints for {Shape.tuple_of(layouts)}, but got {Shape.tuple_of(operands)}")
    return declared
