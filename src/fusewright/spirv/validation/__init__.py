"""Checks of what a transformation can break: layout, ids, types, dominance, phis and structured control flow."""

from fusewright.spirv.analysis.declarations import Declarations
from fusewright.spirv.module import Module
from fusewright.spirv.validation.control import check_control_flow
from fusewright.spirv.validation.ids import check_ids
from fusewright.spirv.validation.layout import check_layout
from fusewright.spirv.validation.types import check_types


def validate(module: Module, *, relaxed: bool = False) -> None:
    """Raise Error at the first fault. Each check relies on those before it.

    `relaxed` lets stores and calls mix types that differ only in layout, as HLSL does before it is legalised.
    """
    check_layout(module)
    definitions = check_ids(module)
    declarations = Declarations(module)
    check_types(declarations, definitions, relaxed)
    for function in module.functions:
        if function.blocks:
            check_control_flow(declarations, function)
