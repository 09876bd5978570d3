"""`custom_call`, with its configuration and layouts as HLO text would give them."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fusewright.deferring import pattern
from fusewright.errors import Error
from fusewright.frontend.stablehlo.attributes import Attributes, Symbol
from fusewright.frontend.stablehlo.ops import started
from fusewright.frontend.stablehlo.ops.operands import constant_value, sized
from fusewright.frontend.stablehlo.scope import RULES, Made, Scope, rule
from fusewright.frontend.stablehlo.tree import NamedError, Operation
from fusewright.frontend.stablehlo.values import STRING
from fusewright.ir.graph.aliases import spell_aliases
from fusewright.ir.graph.scanner import COMMENT, quote
from fusewright.ir.graph.shapes import Shape
from fusewright.ir.graph.tensors import Tensor

_API_VERSIONS = ("UNSPECIFIED", "ORIGINAL", "STATUS_RETURNING", "STATUS_RETURNING_UNIFIED", "TYPED_FFI")
_ORIGINAL, _TYPED_FFI = 1, 4
_STRING_OR_GAP = pattern(rf"({STRING})|(?:\s|{COMMENT})+")


@rule("custom_call", results=None)
def custom_call(scope: Scope, op: Operation, *operands: Tensor) -> Made | Sequence[Made]:
    attributes = op.attributes
    target = attributes.string("call_target_name")
    if target == "ragged_all_to_all":  # as JAX spells that op
        raise Error("is a ragged-all-to-all, which is not supported; pad the pieces, and use all_to_all")
    attributes.ignore("result_tilings")
    config, is_dictionary = _config(attributes)
    version = attributes.integer("api_version", _TYPED_FFI if is_dictionary else _ORIGINAL)
    if version not in range(len(_API_VERSIONS)):
        raise attributes.wrong("api_version", f"from 0 to {_TYPED_FFI}")
    if target in started.TARGETS:
        return started.read(scope, op, target, operands)
    # Serializing wraps the ops that StableHLO lacks in custom calls.
    if (wrapped := target.replace("mhlo.topk", "mhlo.top_k").replace("mhlo.", "chlo.")) != target and wrapped in RULES:
        return scope.apply(op.as_op(wrapped, attributes.record("mhlo.attributes", Attributes())), operands)
    if target == "shape_assertion" or (target.startswith("stablehlo.dynamic_") and target in RULES):
        attributes.ignore("has_side_effect", "called_computations")
        if target == "shape_assertion":
            return _assert_sizes(op, operands)
        return scope.apply(op.as_op(target, attributes), operands)
    shapes = [result.shape for result in op.results]
    is_tuple = len(shapes) != 1 or shapes[0].is_tuple
    parts = list(shapes[0].elements) if is_tuple and len(shapes) == 1 else shapes
    constraints = _laid_out(attributes, "operand_layouts", [x.node.shape for x in operands])
    # With symbolic sizes, the last operands are the results' shapes, and no concern of the target's.
    count = len(operands) - len(sizes := attributes.integers("indices_of_shape_operands", ()))
    if sizes:
        if sizes != tuple(range(max(count, 0), len(operands))) or len(sizes) != len(parts):
            raise attributes.wrong("indices_of_shape_operands", "the last operands, one for each result")
        parts = list(map(sized, parts, operands[count:]))
    if target == "stablehlo.dynamic_approx_top_k":  # its results' sizes say the same as its operand `k`
        target, count = "ApproxTopK", count - 1
    operands, constraints = operands[:count], constraints[:count]
    parts = _laid_out(attributes, "result_layouts", parts) or parts
    callees = attributes.listed("called_computations", Symbol, "a list of functions' names")
    return scope.add(
        "custom-call",
        *(x.node for x in operands),
        shape=Shape.tuple_of(parts) if is_tuple else parts[0],
        custom_call_target=target,
        operand_layout_constraints=tuple(constraints) or None,
        custom_call_has_side_effect=attributes.flag("has_side_effect"),
        output_to_operand_aliasing=spell_aliases(
            (
                each.integers("output_tuple_indices", ()),
                each.integer("operand_index"),
                each.integers("operand_tuple_indices", ()),
            )
            for each in attributes.listed("output_operand_aliases", Attributes, "a list of aliases")
        ),
        called_computations=tuple(map(scope.program.function, callees)),
        api_version=None if version == _ORIGINAL else f"API_VERSION_{_API_VERSIONS[version]}",
        backend_config=config,
    )


def _assert_sizes(op: Operation, operands: Sequence[Tensor]) -> Sequence[Made]:
    """Its operands are a condition, and the numbers for its message."""
    message = op.attributes.string("error_message")
    values = [constant_value(x.node) for x in operands]
    scalars = [value.item() for value in values if value is not None and not value.ndim]
    if not scalars or len(scalars) != len(values):
        raise Error("needs scalars that follow from constants and the arguments' sizes")
    holds, *numbers = scalars
    if not holds:
        named = {f"{{{n}}}": str(number) for n, number in enumerate(numbers)}
        raise NamedError(re.sub(r"\{[0-9]+\}", lambda found: named.get(found[0], found[0]), message), op.place)
    return ()


def _config(attributes: Attributes) -> tuple[str | None, bool]:
    """Its spelling in HLO text, and whether it is a dictionary."""
    attributes.ignore("backend_config")
    for name in ("mhlo.backend_config", "backend_config"):
        if (entry := attributes.entries.get(name)) and isinstance(entry.value, Attributes):
            source, start, length = entry.place
            if source.text[start] != "{":
                raise attributes.wrong(name, "a dictionary that is written out in place")
            return _STRING_OR_GAP.sub(lambda found: found[1] or " ", source.text[start : start + length]), True
    text = attributes.string("backend_config", "")
    return quote(text) if text else None, False


def _laid_out(attributes: Attributes, name: str, shapes: list[Shape]) -> list[Shape]:
    """The shapes with the layouts that the attribute gives, or none if it gives none. A future's is empty."""
    wanted = "a list with the axes of each tensor, minor to major"
    layouts = attributes.listed(name, np.ndarray, wanted)
    if layouts and (
        len(layouts) != len(shapes)
        or any(layout.shape not in ((shape.rank,), (0,)) for shape, layout in zip(shapes, layouts))
        or any(layout.dtype.kind != "i" or sorted(layout.tolist()) != list(range(layout.size)) for layout in layouts)
    ):
        raise attributes.wrong(name, wanted)
    return [
        Shape(shape.dtype, shape.dims, layout.tolist(), shape.elements) if layout.size else shape
        for shape, layout in zip(shapes, layouts)
    ]
