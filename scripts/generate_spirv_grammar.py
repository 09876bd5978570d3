"""Write src/fusewright/spirv/grammar.json from Khronos's machine-readable grammar, in SPIRV-Headers."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

TABLE = Path(__file__).resolve().parents[1] / "src/fusewright/spirv/grammar.json"

# The name that OpExtInstImport gives each set, and the middle of its grammar's file name. A name that ends in a full
# stop is followed by a version.
EXTENDED_SETS = {
    "GLSL.std.450": "glsl.std.450",
    "OpenCL.std": "opencl.std.100",
    "DebugInfo": "debuginfo",
    "OpenCL.DebugInfo.100": "opencl.debuginfo.100",
    "NonSemantic.Shader.DebugInfo.": "nonsemantic.shader.debuginfo",
    "NonSemantic.DebugPrintf": "nonsemantic.debugprintf",
    "NonSemantic.DebugBreak": "nonsemantic.debugbreak",
    "NonSemantic.ClspvReflection.": "nonsemantic.clspvreflection",
    "NonSemantic.VkspReflection.": "nonsemantic.vkspreflection",
    "TOSA.001000.1": "tosa.001000.1",
    "Arm.MotionEngine.100": "arm.motion-engine.100",
    "SPV_AMD_gcn_shader": "spv-amd-gcn-shader",
    "SPV_AMD_shader_ballot": "spv-amd-shader-ballot",
    "SPV_AMD_shader_explicit_vertex_parameter": "spv-amd-shader-explicit-vertex-parameter",
    "SPV_AMD_shader_trinary_minmax": "spv-amd-shader-trinary-minmax",
}
SUPERSEDED = ("nonsemantic.shader.debuginfo.100",)

SHORT_KINDS = {
    "IdResultType": "type",
    "IdResult": "result",
    "IdRef": "id",
    "IdScope": "id",
    "IdMemorySemantics": "id",
    "LiteralInteger": "integer",
    "LiteralFloat": "float",
    "LiteralString": "string",
    "LiteralContextDependentNumber": "number",
    "LiteralExtInstInteger": "extended",
    "LiteralSpecConstantOpInteger": "opcode",
    "PairLiteralIntegerIdRef": "number,id",
    "PairIdRefLiteralInteger": "id,integer",
    "PairIdRefIdRef": "id,id",
}


def signature(operands: list[dict[str, str]], names: dict[str, str]) -> list[str]:
    return [names.get(operand["kind"], operand["kind"]) + operand.get("quantifier", "") for operand in operands]


def row(spellings: list[str], value: int, operands: list[str]) -> str:
    """`NAME|ALIAS VALUE OPERANDS...`"""
    return " ".join(["|".join(spellings), str(value), *operands])


def enumerations(grammar: dict[str, Any], names: dict[str, str]) -> dict[str, list[str]]:
    return {
        f"{'mask' if kind['category'] == 'BitEnum' else 'enum'} {names.get(kind['kind'], kind['kind'])}": [
            row(
                [each["enumerant"], *each.get("aliases", ())],
                int(str(each["value"]), 0),
                signature(each.get("parameters", []), names),
            )
            for each in kind["enumerants"]
        ]
        for kind in grammar.get("operand_kinds", ())
        if "enumerants" in kind
    }


def instructions(members: list[dict[str, Any]], names: dict[str, str]) -> list[str]:
    return [
        row([each["opname"], *each.get("aliases", ())], each["opcode"], signature(each.get("operands", []), names))
        for each in sorted(members, key=lambda each: each["opcode"])
    ]


def generate(headers: Path) -> str:
    core = json.loads((headers / "spirv.core.grammar.json").read_text(encoding="utf-8"))
    entries = core["instructions"] + [each for kind in core["operand_kinds"] for each in kind.get("enumerants", ())]
    sections = {
        "notice": list(core["copyright"]),
        "extensions": sorted({name for each in entries for name in each.get("extensions", ())}),
    }
    for family in sorted({each["class"] for each in core["instructions"]}):
        members = [each for each in core["instructions"] if each["class"] == family]
        sections[f"opcodes {family}"] = instructions(members, SHORT_KINDS)
    sections |= enumerations(core, SHORT_KINDS)
    for name, stem in EXTENDED_SETS.items():
        grammar = json.loads((headers / f"extinst.{stem}.grammar.json").read_text(encoding="utf-8"))
        names = SHORT_KINDS | {kind["kind"]: f"{name}.{kind['kind']}" for kind in grammar.get("operand_kinds", ())}
        if name.startswith("NonSemantic."):  # their operands are all ids, and later versions add more
            for each in grammar["instructions"]:
                each["operands"] = [{"kind": "IdRef", "quantifier": "*"}]
        rows = sections[f"set {name}"] = instructions(grammar["instructions"], names)
        used = {word.rstrip("?*") for each in rows for word in each.split()}
        sections |= {title: rows for title, rows in enumerations(grammar, names).items() if title.split()[1] in used}
        if "copyright" in grammar:
            sections["notice"].append(f"{name}: {grammar['copyright'][0]}")
    return json.dumps(sections, indent=0) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("headers", type=Path, help="the folder include/spirv/unified1")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the table is out of date")
    options = parser.parse_args()
    present = {path.name for path in options.headers.glob("extinst.*.grammar.json")}
    if left_out := present - {f"extinst.{stem}.grammar.json" for stem in (*EXTENDED_SETS.values(), *SUPERSEDED)}:
        parser.error(f"EXTENDED_SETS has no name for {', '.join(sorted(left_out))}")
    table = generate(options.headers)
    if not options.check:
        TABLE.write_text(table, encoding="utf-8")
    elif TABLE.read_text(encoding="utf-8") != table:
        print(f"{TABLE} is not what {options.headers} gives", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
