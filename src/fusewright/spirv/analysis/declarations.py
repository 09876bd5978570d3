"""The module's types, constants, names and decorations, by id."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from fusewright.spirv.grammar import DEBUG_SETS, OPCODES, Import, enumerant
from fusewright.spirv.integers import integer_value
from fusewright.spirv.module import NO_ID, Id, Instruction, Module
from fusewright.spirv.opcodes import EXTENDED

_SCALAR_CONSTANTS = {f"Op{kind}Constant{value}" for kind in ("", "Spec") for value in ("", "True", "False")}


class Declarations:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.definitions = {instruction.id: instruction for instruction in module.globals if instruction.id}
        self.definitions |= {function.id: function.definition for function in module.functions}
        self.capabilities: set[str] = set()
        self.imports: dict[Id, Import] = {}
        self.names: dict[tuple[Id, int | None], str] = {}  # by target and member
        self._decorations: defaultdict[tuple[Id, int | None], dict[str, list[Any]]] = defaultdict(dict)
        for instruction in module.globals:
            match instruction.op, instruction.operands:
                case "OpCapability", [capability, *_]:
                    self.capabilities.add(enumerant("Capability", capability))
                case "OpExtInstImport", [name, *_]:
                    self.imports[instruction.id] = Import.of(name)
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

    def uses_decoration(self, name: str) -> bool:
        return any(name in decorations for decorations in self._decorations.values())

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

    def default(self, result: Id) -> int:
        """The value of an integer specialization constant unless it is given another; 0 for anything else."""
        constant = self.definitions[result]
        width = self.width(constant.type) if constant.op == "OpSpecConstant" else None
        return integer_value(constant.operands, width, signed=True) if width else 0

    def identity(self, result: Id) -> Hashable:
        """A key that scalar constants share if they always have one value."""
        declaration = self.definitions[result]
        if declaration.op not in _SCALAR_CONSTANTS:
            return result
        setting = self.decorations(result).get("SpecId", [])
        return declaration.op, self.width(declaration.type) or declaration.type, *setting, *declaration.operands

    def operation(self, result: Id) -> Instruction | None:
        """A constant that is made of others, as the instruction that would compute it in a function."""
        match self.definitions.get(result):
            case Instruction("OpSpecConstantOp", [opcode, *operands], type_id) as found if found.is_understood:
                return Instruction(OPCODES.by_value[opcode].name, operands, type_id, result)
            case Instruction("OpConstantComposite" | "OpSpecConstantComposite", parts, type_id):
                return Instruction("OpCompositeConstruct", parts, type_id, result)
        return None

    def precision(self, result: Id) -> frozenset[str]:
        """The decorations of a result, which may change how it is rounded."""
        return frozenset(self.decorations(result))

    def declare(self, op: str, operands: Sequence[Any] = (), type_id: Id = NO_ID) -> Id:
        """The id of a type, constant or undefined value, which is added to the module if it lacks one."""
        key = op, type_id, *operands
        if key not in self._declared:
            declaration = Instruction(op, list(operands), type_id, self.module.new_id())
            self.module.globals.append(declaration)
            self.definitions[declaration.id] = declaration
            self._declared[key] = declaration.id
        return self._declared[key]

    def zero(self) -> Id:
        """A 32-bit integer constant."""
        is_signed = ("OpTypeInt", NO_ID, 32, 0) not in self._declared
        return self.declare("OpConstant", [0], self.declare("OpTypeInt", [32, int(is_signed)]))

    @cached_property
    def _declared(self) -> dict[Hashable, Id]:
        return {(each.op, each.type, *each.operands): each.id for each in reversed(self.module.globals) if each.id}

    @cached_property
    def register_types(self) -> set[Id]:
        """Scalars, and the vectors, matrices and structs of them."""
        types: set[Id] = set()
        for each in self.module.globals:
            is_composite = each.op in ("OpTypeVector", "OpTypeMatrix", "OpTypeStruct")
            if each.op in ("OpTypeBool", "OpTypeInt", "OpTypeFloat") or (is_composite and {*each.ids()} <= types):
                types.add(each.id)
        return types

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
        imported = self.imports.get(instruction.operands[0]) if instruction.op in EXTENDED else None
        return (imported.name, imported.member(instruction.operands[1])) if imported else ("", "")

    def is_debug(self, instruction: Instruction) -> bool:
        """Whether it only describes the source to a debugger."""
        return self.extended(instruction)[0] in DEBUG_SETS
