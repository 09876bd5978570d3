"""Write src/fusewright/spirv/grammar.json from Khronos's machine-readable grammar (Debian's spirv-headers)."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path
from typing import Any

TABLE = Path(__file__).resolve().parents[1] / "src/fusewright/spirv/grammar.json"

# The name that OpExtInstImport gives each set, and the middle of its grammar's file name.
EXTENDED_SETS = {
    "GLSL.std.450": "glsl.std.450",
    "OpenCL.std": "opencl.std.100",
    "DebugInfo": "debuginfo",
    "OpenCL.DebugInfo.100": "opencl.debuginfo.100",
    "NonSemantic.Shader.DebugInfo.100": "nonsemantic.shader.debuginfo.100",
    "SPV_AMD_gcn_shader": "spv-amd-gcn-shader",
    "SPV_AMD_shader_ballot": "spv-amd-shader-ballot",
    "SPV_AMD_shader_explicit_vertex_parameter": "spv-amd-shader-explicit-vertex-parameter",
    "SPV_AMD_shader_trinary_minmax": "spv-amd-shader-trinary-minmax",
}

SHORT_KINDS = {
    "IdResultType": "type",
    "IdResult": "result",
    "IdRef": "id",
    "IdScope": "id",
    "IdMemorySemantics": "id",
    "LiteralInteger": "integer",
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


def enumerations(grammar: dict[str, Any], names: dict[str, str]) -> dict[str, list[str]]:
    """One section for each enumeration, whose rows read `NAME VALUE PARAMETERS...`."""
    sections = {}
    for kind in grammar.get("operand_kinds", ()):
        if "enumerants" in kind:
            title = f"{'mask' if kind['category'] == 'BitEnum' else 'enum'} {names.get(kind['kind'], kind['kind'])}"
            sections[title] = [
                " ".join(
                    [row["enumerant"], str(int(str(row["value"]), 0)), *signature(row.get("parameters", []), names)]
                )
                for row in kind["enumerants"]
            ]
    return sections


def instructions(rows: list[dict[str, Any]], names: dict[str, str]) -> list[str]:
    ordered = sorted(rows, key=lambda row: (row["opcode"], row["opname"]))
    return [
        " ".join([row["opname"], str(row["opcode"]), *signature(row.get("operands", []), names)]) for row in ordered
    ]


def generate(headers: Path) -> str:
    core = json.loads((headers / "spirv.core.grammar.json").read_text(encoding="utf-8"))
    enumerants = [row for kind in core["operand_kinds"] for row in kind.get("enumerants", ())]
    sections = {
        "notice": list(core["copyright"]),
        "extensions": sorted({name for row in core["instructions"] + enumerants for name in row.get("extensions", ())}),
    }
    for family in sorted({row["class"] for row in core["instructions"]}):
        members = [row for row in core["instructions"] if row["class"] == family]
        sections[f"opcodes {family}"] = instructions(members, SHORT_KINDS)
    sections |= enumerations(core, SHORT_KINDS)
    for name, stem in EXTENDED_SETS.items():
        grammar = json.loads((headers / f"extinst.{stem}.grammar.json").read_text(encoding="utf-8"))
        names = SHORT_KINDS | {kind["kind"]: f"{name}.{kind['kind']}" for kind in grammar.get("operand_kinds", ())}
        rows = sections[f"set {name}"] = instructions(grammar["instructions"], names)
        used = {word.rstrip("?*") for row in rows for word in row.split()}
        sections |= {title: rows for title, rows in enumerations(grammar, names).items() if title.split()[1] in used}
        if "copyright" in grammar:
            sections["notice"].append(f"{name}: {grammar['copyright'][0]}")
    return json.dumps(sections, indent=0) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--headers", type=Path, default=Path("/usr/include/spirv/unified1"))
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if the table is out of date")
    options = parser.parse_args()
    table = generate(options.headers)
    if not options.check:
        TABLE.write_text(table, encoding="utf-8")
    elif TABLE.read_text(encoding="utf-8") != table:
        print(f"{TABLE} is not what {options.headers} gives", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
