"""A module to HLO text that reads back to the same module."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fusewright.ir.graph import codecs
from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.literals import write_literal
from fusewright.ir.graph.metadata import write_metadata
from fusewright.ir.graph.ops import OPS

Named = TypeVar("Named", Instruction, Computation)

_ILLEGAL = re.compile(r"[^A-Za-z0-9_.\-]")
# Words that XLA's lexer, or ours, takes for something else unless a % comes first.
_RESERVED = re.compile(
    "ROOT|ENTRY|HloModule|FileNames|FunctionNames|FileLocations|StackFrames|true|false|inf|nan|maximal|replicated"
    f"|manual|unknown|unreduced|shard_as|shard_like|last_tile_dim_replicate|opaque|{'|'.join(BY_NAME)}"
)


def print_module(name: str, header: str, computations: Sequence[Computation]) -> str:
    """The entry is the last computation."""
    names = _unique_names(computations)
    blocks = [f"HloModule {_legal(name)}{header}\n"]
    for computation in computations:
        lead = "ENTRY " if computation is computations[-1] else ""
        blocks.append(f"{lead}{names[computation]} {{\n{_body(computation, names)}}}\n")
    return "\n".join(blocks)


def _legal(name: str) -> str:
    name = _ILLEGAL.sub("_", name)
    if not (name[:1].isalpha() or name[:1] == "_"):
        name = f"_{name}"
    return f"%{name}" if _RESERVED.fullmatch(name) else name


def _unique_names(items: Sequence[Named]) -> dict[Named, str]:
    """The first to have a name keeps it, and the rest get a number that no other has."""
    names = {item: _legal(item.name) for item in items}
    taken = set(names.values())
    last_suffix: dict[str, int] = {}
    for item, name in names.items():
        if name not in last_suffix:
            last_suffix[name] = 0
            continue
        while names[item] in taken:
            last_suffix[name] += 1
            names[item] = f"{name.removeprefix('%')}.{last_suffix[name]}"
        taken.add(names[item])
    return names


def _body(computation: Computation, callees: Mapping[Computation, str]) -> str:
    names = _unique_names(computation.instructions)
    lines = []
    for instruction in computation.instructions:
        if instruction.opcode == "constant":
            inside = write_literal(instruction.attrs["value"], instruction.shape)
        elif instruction.opcode == "parameter":
            inside = str(instruction.attrs["number"])
        else:
            inside = ", ".join([names[operand] for operand in instruction.operands])
        attributes = _attributes(instruction, callees) | _annotations(instruction, names)
        tail = "".join([f", {key}={value}" for key, value in attributes.items()])
        lead = "ROOT " if instruction is computation.root else ""
        lines.append(f"  {lead}{names[instruction]} = {instruction.shape} {instruction.opcode}({inside}){tail}\n")
    return "".join(lines)


def _attributes(instruction: Instruction, callees: Mapping[Computation, str]) -> dict[str, str]:
    spelt = {}
    for key, (codec, default, optional) in OPS[instruction.opcode].attrs.items():
        value: Any = instruction.attrs[key]
        if codec is None or (optional and value == default):
            continue
        if codec is codecs.COMPUTATION:
            value = callees[value]
        elif codec is codecs.COMPUTATIONS:
            value = [callees[callee] for callee in value]
        if key == "branch_computations" and instruction.operands[0].shape.dtype.name == "pred":
            spelt["true_computation"], spelt["false_computation"] = value  # the only form that XLA reads for a pred
        else:
            spelt[key] = codec.write(value)
    return spelt


def _annotations(instruction: Instruction, names: Mapping[Instruction, str]) -> dict[str, str]:
    spelt = dict(instruction.annotations or {})
    if "control-predecessors" in spelt:
        spelt["control-predecessors"] = codecs.braces((names[each] for each in spelt["control-predecessors"]), ", ")
    if instruction.metadata:
        spelt["metadata"] = write_metadata(instruction.metadata)
    return spelt
