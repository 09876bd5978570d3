"""Readable names for ids, from OpName, built-ins, types and constants, spelt as spirv-dis spells them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from fusewright.spirv.grammar import Context, enumerant
from fusewright.spirv.module import Id, Instruction
from fusewright.spirv.text.numbers import format_number

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_FLOATS = {16: "half", 32: "float", 64: "double"}
_ENCODED_FLOATS = {"BFloat16KHR": "bfloat16", "Float8E4M3EXT": "fp8e4m3", "Float8E5M2EXT": "fp8e5m2"}
_PLAIN = {"OpTypeVoid": "void", "OpTypeBool": "bool", "OpConstantTrue": "true", "OpConstantFalse": "false"}
_LAST_OF_GLSL, _LAST_OF_OPENCL = 29, 41  # built-ins
_LONGEST = 200  # nested types repeat their parts' names, so these could otherwise grow without limit


def friendly_names(instructions: Iterable[Instruction]) -> dict[Id, str]:
    """Distinct names for the ids that have something better than their number."""
    names: dict[Id, str] = {}
    clashes: dict[str, int] = {}  # for each name taken, the next suffix to try
    context = Context()
    for instruction in instructions:
        context.note(instruction)
        target = instruction.operands[0] if instruction.op in ("OpName", "OpDecorate") else instruction.id
        if target in names or (wish := _suggest(instruction, names, context)) is None:
            continue
        name = stem = re.sub(r"\W", "_", wish[:_LONGEST], flags=re.ASCII) or "_"
        while name in clashes or name.isdigit():
            name = f"{stem}_{clashes.setdefault(stem, 0)}"
            clashes[stem] += 1
        clashes[name] = 0
        names[target] = name
    return names


def _suggest(instruction: Instruction, names: Mapping[Id, str], context: Context) -> str | None:
    def name(result: Id) -> str:
        return names.get(result, str(int(result)))

    match instruction.op, instruction.operands:
        case "OpName", [_, text]:
            return str(text)
        case "OpDecorate", [_, decoration, built_in] if enumerant("Decoration", decoration) == "BuiltIn":
            return _built_in_name(built_in)
        case "OpTypeInt", [width, signed]:
            return ("" if signed else "u") + _INTEGERS.get(width, f"{'i' * bool(signed)}{width}")
        case "OpTypeFloat", [width]:
            return _FLOATS.get(width, f"fp{width}")
        case "OpTypeFloat", [width, encoding]:
            return _ENCODED_FLOATS.get(enumerant("FPEncoding", encoding), f"fp{width}")
        case "OpTypeVector", [component, count]:
            return f"v{count}{name(component)}"
        case "OpTypeMatrix", [column, count]:
            return f"mat{count}{name(column)}"
        case "OpTypeArray", [element, length]:
            return f"_arr_{name(element)}_{name(length)}"
        case "OpTypeRuntimeArray", [element]:
            return f"_runtimearr_{name(element)}"
        case "OpTypePointer", [storage, pointee]:
            return f"_ptr_{enumerant('StorageClass', storage)}_{name(pointee)}"
        case "OpTypeUntypedPointerKHR", [storage]:
            return f"_ptr_{enumerant('StorageClass', storage)}"
        case "OpTypeStruct", _:
            return f"_struct_{int(instruction.id)}"
        case "OpConstant", words if number := context.number_type(instruction.type, words):
            return f"{name(instruction.type)}_{format_number(words, number).replace('-', 'n')}"
    return _PLAIN.get(instruction.op)


def _built_in_name(built_in: int) -> str | None:
    """GLSL's name for one of its variables, and the plain name for one of OpenCL's."""
    name = enumerant("BuiltIn", built_in)
    if name.startswith("Subgroup") and name.endswith("Mask"):
        return f"{name}KHR"
    if name in ("VertexIndex", "InstanceIndex", "BaseInstance") or built_in <= _LAST_OF_GLSL:
        return "gl_" + re.sub("Id$", "ID", name).replace("Workgroup", "WorkGroup")
    return name if built_in <= _LAST_OF_OPENCL else None
