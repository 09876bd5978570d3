"""A SPIR-V module as it is written: declarations that exist once, values that are shared, and structured branches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusewright.backends.vulkan.features import Features
from fusewright.ir.graph.dtypes import F16, PRED, U32, DType
from fusewright.spirv.grammar import ENUMERATIONS, EXTENDED_SETS
from fusewright.spirv.module import NO_ID, Block, Function, Id, Instruction, Module

_GLSL = "GLSL.std.450"


class Lacking(Exception):
    """The device lacks a feature. The arguments are its name and what it is needed for."""


def named(kind: str, *names: str) -> int:
    """The value of an enumerant, or of several bits of a mask."""
    return sum(ENUMERATIONS[kind].by_name[name].value for name in names)


class Code:
    """Every integer is an unsigned word or two. One that is narrower is kept extended, as its own type would be."""

    def __init__(self, features: Features, has_memory_model: bool = False) -> None:
        self.features = features
        self.has_memory_model = has_memory_model  # Vulkan's own, which cooperative matrices demand
        self.float_widths: set[int] = set()
        self._module = Module(version=(1, 5))
        self._glsl = self._module.new_id()
        self._capabilities = dict.fromkeys(["Shader", "PhysicalStorageBufferAddresses"])
        self._extensions: dict[str, None] = {}
        self._modes: list[list[int]] = []
        self._annotations: list[Instruction] = []
        self._declarations: list[Instruction] = []
        self._declared: dict[Any, Id] = {}
        self._interface: list[Id] = []
        self._blocks: list[Block] = []  # of the open function
        self._known: dict[Any, Id] = {}  # the values that dominate the last of them, oldest first

    def enable(self, capability: str, extension: str = "") -> None:
        self._capabilities[capability] = None
        if extension:
            self._extensions[extension] = None

    def set_mode(self, mode: str, *operands: int) -> None:
        self._modes.append([named("ExecutionMode", mode), *operands])

    def decorate(self, target: Id, decoration: str, *operands: int) -> None:
        self._annotations.append(Instruction("OpDecorate", [target, named("Decoration", decoration), *operands]))

    def declare(self, op: str, *operands: int, type: Id = NO_ID) -> Id:
        key = op, type, operands
        if key not in self._declared:
            self._declared[key] = self._declare_anew(op, *operands, type=type)
        return self._declared[key]

    def type(self, dtype: DType, count: int = 1) -> Id:
        """That of a value in a register, or of a vector of them."""
        if count > 1:
            return self.declare("OpTypeVector", self.type(dtype), count)
        if dtype not in self._declared:
            self._declared[dtype] = self._scalar_type(dtype)
        return self._declared[dtype]

    def pointer_type(self, storage: str, pointee: Id) -> Id:
        return self.declare("OpTypePointer", named("StorageClass", storage), pointee)

    def block_type(self, element: Id, stride: int, length: int | None, qualities: Sequence[str] = ()) -> Id:
        """A structure that holds one array, which is how memory outside the kernel has to be described."""
        key = element, length, tuple(qualities)
        if key not in self._declared:
            if length is None:
                array = self._declare_anew("OpTypeRuntimeArray", element)
            else:
                array = self._declare_anew("OpTypeArray", element, self.word(length))
            block = self._declared[key] = self._declare_anew("OpTypeStruct", array)
            self.decorate(array, "ArrayStride", stride)
            self.decorate(block, "Block")
            for operands in ([named("Decoration", "Offset"), 0], *([named("Decoration", q)] for q in qualities)):
                self._annotations.append(Instruction("OpMemberDecorate", [block, 0, *operands]))
        return self._declared[key]

    def constant(self, dtype: DType, bits: int) -> Id:
        """The bits of a float, or an integer, which may be negative."""
        if dtype is PRED:
            return self.declare("OpConstantTrue" if bits else "OpConstantFalse", type=self.type(PRED))
        words = (bits >> shift & 0xFFFFFFFF for shift in range(0, dtype.bits, 32))
        return self.declare("OpConstant", *words, type=self.type(dtype))

    def word(self, number: int) -> Id:
        return self.constant(U32, number)

    def variable(self, storage: str, pointee: Id, *initial: Id) -> Id:
        operands = [named("StorageClass", storage), *initial]
        variable = Instruction("OpVariable", operands, self.pointer_type(storage, pointee), self._module.new_id())
        if storage == "Function":
            self._blocks[0].instructions.insert(-1, variable)
        else:
            self._declarations.append(variable)
            self._interface.append(variable.id)
        return variable.id

    def do(self, op: str, *operands: int) -> None:
        self._blocks[-1].instructions.append(Instruction(op, list(operands)))

    def make(self, op: str, type: Id, *operands: int) -> Id:
        result = self._module.new_id()
        self._blocks[-1].instructions.append(Instruction(op, list(operands), type, result))
        return result

    def pure(self, op: str, type: Id, *operands: int, exact: bool = False) -> Id:
        """A value that depends on its operands alone. The driver may not rearrange an `exact` one."""
        key = op, type, operands, exact
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = self.make(op, type, *operands)
            if exact:
                self.decorate(known, "NoContraction")
        return known

    def glsl(self, name: str, type: Id, *args: Id, exact: bool = False) -> Id:
        return self.pure("OpExtInst", type, self._glsl, EXTENDED_SETS[_GLSL].by_name[name].value, *args, exact=exact)

    @contextmanager
    def when(self, condition: Id) -> Iterator[None]:
        inside, after = self._module.new_block(), self._module.new_block()
        self.do("OpSelectionMerge", after.id, 0)
        self.do("OpBranchConditional", condition, inside.id, after.id)
        self._blocks.append(inside)
        with self._scope():
            yield
        self._continue_in(after)

    def value_when(self, condition: Id, type: Id, write: Callable[[], Id], otherwise: Id) -> Id:
        skipped_from = self._blocks[-1].id
        with self.when(condition):
            value, made_in = write(), self._blocks[-1].id
        return self.make("OpPhi", type, otherwise, skipped_from, value, made_in)

    def repeat(
        self, types: Sequence[Id], state: Sequence[Id], trip: Callable[[list[Id]], tuple[list[Id], Id]]
    ) -> list[Id]:
        """Takes one trip at least. `trip` gives the next state, and whether to go round again."""
        entered_from = self._blocks[-1].id
        header, body, latch, after = (self._module.new_block() for _ in range(4))
        self._continue_in(header)
        currents = [self.make("OpPhi", type, first, entered_from) for type, first in zip(types, state)]
        control = "None" if self.features.gains_by_unrolling else "DontUnroll"
        self.do("OpLoopMerge", after.id, latch.id, named("LoopControl", control))
        self._continue_in(body)
        with self._scope():
            following, again = trip(currents)
        for phi, value in zip(header.instructions, following):
            phi.operands += [value, latch.id]
        self._continue_in(latch)
        self.do("OpBranchConditional", again, header.id, after.id)
        self._blocks.append(after)
        return following

    def function(self, result: DType | None, params: Sequence[DType], write: Callable[[list[Id]], Id | None]) -> Id:
        """May be called while another function is being written."""
        new_id = self._module.new_id
        made, types = self.type(result) if result else self.declare("OpTypeVoid"), [self.type(p) for p in params]
        definition = Instruction("OpFunction", [0, self.declare("OpTypeFunction", made, *types)], made, new_id())
        function = Function(definition, [Instruction("OpFunctionParameter", [], type, new_id()) for type in types])
        outer = self._blocks, self._known
        self._blocks, self._known = function.blocks, {}
        self._blocks.append(self._module.new_block())  # for variables
        self._continue_in(self._module.new_block())
        if value := write([parameter.id for parameter in function.parameters]):
            self.do("OpReturnValue", value)
        else:
            self.do("OpReturn")
        self._blocks, self._known = outer
        self._module.functions.append(function)
        return function.id

    def finish(self, main: Id, name: str) -> Module:
        """The name is only for errors, so kernels that do the same have the same bytes."""
        if self.has_memory_model:
            self.enable("VulkanMemoryModel")
        memory = named("MemoryModel", "Vulkan" if self.has_memory_model else "GLSL450")
        model = [named("AddressingModel", "PhysicalStorageBuffer64"), memory]
        self._module.name = name
        self._module.globals = [
            *(Instruction("OpCapability", [named("Capability", each)]) for each in self._capabilities),
            *(Instruction("OpExtension", [each]) for each in self._extensions),
            Instruction("OpExtInstImport", [_GLSL], id=self._glsl),
            Instruction("OpMemoryModel", model),
            Instruction("OpEntryPoint", [named("ExecutionModel", "GLCompute"), main, "main", *self._interface]),
            *(Instruction("OpExecutionMode", [main, *mode]) for mode in self._modes),
            *self._annotations,
            *self._declarations,
        ]
        return self._module

    @contextmanager
    def _scope(self) -> Iterator[None]:
        """The values that are made inside are not shared with what follows."""
        count = len(self._known)
        yield
        while len(self._known) > count:
            self._known.popitem()

    def _continue_in(self, block: Block) -> None:
        self.do("OpBranch", block.id)
        self._blocks.append(block)

    def _declare_anew(self, op: str, *operands: int, type: Id = NO_ID) -> Id:
        self._declarations.append(Instruction(op, list(operands), type, self._module.new_id()))
        return self._declarations[-1].id

    def _scalar_type(self, dtype: DType) -> Id:
        if dtype is PRED:
            return self.declare("OpTypeBool")
        if dtype.bits == 64:
            capability = "Float64" if dtype.is_float else "Int64"
            if not (self.features.float64 if dtype.is_float else self.features.int64):
                raise Lacking(f"shader{capability}", f"64-bit {'floats' if dtype.is_float else 'integers'}")
            self.enable(capability)
        if dtype is F16:
            self.enable("Float16")
        if dtype.is_float:
            self.float_widths.add(dtype.bits)
            return self.declare("OpTypeFloat", dtype.bits)
        return self.declare("OpTypeInt", max(dtype.bits, 32), 0)
