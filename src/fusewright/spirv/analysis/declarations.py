"""The module's types, constants, names and decorations, by id."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fusewright.spirv.grammar import EXTENDED_SETS, enumerant
from fusewright.spirv.module import Id, Instruction, Module
from fusewright.spirv.text.numbers import integer_value

DEBUG_INFO = "NonSemantic.Shader.DebugInfo.100"


class Declarations:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.definitions = {instruction.id: instruction for instruction in module.globals if instruction.id}
        self.definitions |= {function.id: function.definition for function in module.functions}
        self.capabilities: set[str] = set()
        self.names: dict[tuple[Id, int | None], str] = {}  # by target and member
        self._decorations: defaultdict[tuple[Id, int | None], dict[str, list[Any]]] = defaultdict(dict)
        for instruction in module.globals:
            match instruction.op, instruction.operands:
                case "OpCapability", [capability, *_]:
                    self.capabilities.add(enumerant("Capability", capability))
                case "OpName", [target, name]:
                    self.names[target, None] = name
                case "OpMemberName", [target, member, name]:
                    self.names[target, member] = name
                case "OpDecorate" | "OpDecorateId" | "OpDecorateString", [target, decoration, *parameters]:
                    self._decorations[target, None][enumerant("Decoration", decoration)] = parameters
                case "OpMemberDecorate", [target, member, decoration, *parameters]:
                    self._decorations[target, member][enumerant("Decoration", decoration)] = parameters
                case "OpGroupDecorate", [group, *targets]:
                    for target in targets:
                        self._decorations[target, None].update(self.decorations(group))
                case "OpGroupMemberDecorate", [group, *pairs]:
                    for target, member in zip(pairs[::2], pairs[1::2]):
                        self._decorations[target, member].update(self.decorations(group))

    @property
    def is_structured(self) -> bool:
        """Whether control flow has to be structured, as it does in shaders and does not in OpenCL kernels."""
        return "Kernel" not in self.capabilities or "Shader" in self.capabilities

    def decorations(self, target: Id, member: int | None = None) -> Mapping[str, list[Any]]:
        return self._decorations.get((target, member), {})

    def is_annotated(self, target: Id) -> bool:
        return (target, None) in self.names or bool(self.decorations(target))

    def name(self, target: Id) -> str:
        return self.names.get((target, None)) or repr(target)

    def op(self, result: Id) -> str:
        """The opcode that declares an id; empty for an id that is local to a function."""
        return self.definitions[result].op if result in self.definitions else ""

    def width(self, type_id: Id) -> int | None:
        """The bits of a scalar integer type; None for any other type."""
        return self.definitions[type_id].operands[0] if self.op(type_id) == "OpTypeInt" else None

    def integer(self, result: Id) -> int | None:
        """An integer constant's value, read as signed. Specialization constants have none."""
        constant = self.definitions.get(result)
        if constant and constant.op in ("OpConstant", "OpConstantNull") and (width := self.width(constant.type)):
            return integer_value(constant.operands, width, signed=True)
        return None

    def pointer(self, type_id: Id) -> tuple[str, Id] | None:
        """A pointer type's storage class and pointee."""
        if self.op(type_id) != "OpTypePointer":
            return None
        storage, pointee, *_ = self.definitions[type_id].operands
        return enumerant("StorageClass", storage), Id(pointee)

    def part(self, type_id: Id, position: int) -> Id | None:
        """The type of one member, element, column or component; None if the type has no such part."""
        op = self.op(type_id)
        if op not in ("OpTypeStruct", "OpTypeVector", "OpTypeMatrix", "OpTypeArray", "OpTypeRuntimeArray"):
            return None
        count = self.part_count(type_id)
        if position < 0 or (count is not None and position >= count):
            return None
        return Id(self.definitions[type_id].operands[position if op == "OpTypeStruct" else 0])

    def part_count(self, type_id: Id) -> int | None:
        """How many parts a composite type has, if that is fixed."""
        match self.op(type_id):
            case "OpTypeStruct":
                return len(self.definitions[type_id].operands)
            case "OpTypeVector" | "OpTypeMatrix":
                return int(self.definitions[type_id].operands[1])
            case "OpTypeArray" if (length := self.integer(self.definitions[type_id].operands[1])) and length > 0:
                return length
        return None

    def extended(self, instruction: Instruction) -> tuple[str, str]:
        """The names of an OpExtInst's set and member; empty where unknown, and for other instructions."""
        if instruction.op != "OpExtInst" or self.op(instruction.operands[0]) != "OpExtInstImport":
            return "", ""
        name = self.definitions[instruction.operands[0]].operands[0]
        entry = EXTENDED_SETS[name].by_value.get(instruction.operands[1]) if name in EXTENDED_SETS else None
        return name, entry.name if entry else ""
