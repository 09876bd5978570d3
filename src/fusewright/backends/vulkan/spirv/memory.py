"""Loads and stores. A narrow element of a local has a word to itself; one of a parameter shares its word."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fusewright.backends.vulkan.spirv.code import Code, named
from fusewright.backends.vulkan.spirv.indices import WORD_RANGE, Indices
from fusewright.backends.vulkan.spirv.integers import field, resize, with_field
from fusewright.backends.vulkan.spirv.parameters import ALIGNED, READ_ONLY, Parameters, element_pointer
from fusewright.ir.graph.dtypes import PRED, S32, S64, U32, U64, DType
from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, walk
from fusewright.ir.kernel.ir import Buffer, SharedBuffer, Statement
from fusewright.spirv.module import Id

WORD_BYTES = 4


class Cell(NamedTuple):
    """The word or two that hold an element, as an atomic operation takes them."""

    pointer: Id
    scope: Id
    shift: Id | None  # where a narrow element lies in the word


class Memory:
    def __init__(self, code: Code, parameters: Parameters, indices: Indices, body: list[Statement]) -> None:
        self._code, self._parameters, self._indices = code, parameters, indices
        self._locals: dict[Buffer, Id] = {}
        done = effects(body)
        self._updated, self._written = set(done.updated), set(done.writes)
        statements = walk(body)
        barriers = [n for n, statement in enumerate(statements) if isinstance(statement, ir.Barrier)]
        if code.has_memory_model:  # the threads of such a kernel meet in shared memory alone
            barriers = []
        self._coherent = self._written.intersection(done.reads, parameters.positions) if barriers else set()
        stores = (s for s in statements[: max(barriers, default=0)] if isinstance(s, ir.Store))
        self._orders_device = bool(self._coherent) or any(store.buffer in parameters.positions for store in stores)

    def barrier(self) -> None:
        code, kinds = self._code, ["WorkgroupMemory", *["UniformMemory"] * self._orders_device]
        kinds += ["MakeAvailable", "MakeVisible"] * code.has_memory_model
        group = code.word(named("Scope", "Workgroup"))
        code.do("OpControlBarrier", group, group, code.word(named("MemorySemantics", "AcquireRelease", *kinds)))

    def load(self, buffer: Buffer, index: Index) -> Id:
        code, dtype = self._code, buffer.dtype
        if buffer not in self._parameters.positions:
            held = self._held_as(buffer)
            bits = code.make("OpLoad", code.type(held), self.local(buffer, index), *self.local_access(buffer))
            return self.from_bits(bits, held, dtype)
        if dtype.itemsize >= WORD_BYTES:
            return self._load(buffer, index, code.type(dtype), 1)
        if narrow := self._narrow_type(dtype):
            word = code.pure("OpUConvert", code.type(U32), self._load(buffer, index, narrow, 1))
            return field(code, word, code.word(0), dtype) if dtype.is_signed or dtype is PRED else word
        word = self._load(buffer, index, code.type(U32), WORD_BYTES // dtype.itemsize)
        return field(code, word, self._shift(buffer, index), dtype)

    def store(self, buffer: Buffer, index: Index, value: Id) -> None:
        code, dtype = self._code, buffer.dtype
        if buffer not in self._parameters.positions:
            bits = self.to_bits(value, dtype, self._held_as(buffer))
            code.do("OpStore", self.local(buffer, index), bits, *self.local_access(buffer))
        elif dtype.itemsize >= WORD_BYTES:
            self._store(buffer, index, code.type(dtype), 1, value)
        elif narrow := self._narrow_type(dtype):
            word = resize(code, value, PRED, U32) if dtype is PRED else value
            self._store(buffer, index, narrow, 1, code.pure("OpUConvert", narrow, word))
        else:
            self._store_in_word(buffer, index, value)

    def load_vector(self, buffer: Buffer, index: Index, count: int) -> list[Id]:
        code, dtype = self._code, buffer.dtype
        part, each = self._parts(dtype)
        parts = [self._load(buffer, index, code.type(part, count // each), count)]
        if count > each:
            parts = [code.pure("OpCompositeExtract", code.type(part), parts[0], n) for n in range(count // each)]
        if each == 1:
            return parts
        return [field(code, word, code.word(8 * dtype.itemsize * n), dtype) for word in parts for n in range(each)]

    def store_vector(self, buffer: Buffer, index: Index, values: Sequence[Id]) -> None:
        code, dtype = self._code, buffer.dtype
        part, each = self._parts(dtype)
        parts = [
            self._pack(values[n : n + each], dtype) if each > 1 else values[n] for n in range(0, len(values), each)
        ]
        made = code.type(part, len(parts))
        vector = code.pure("OpCompositeConstruct", made, *parts) if len(parts) > 1 else parts[0]
        self._store(buffer, index, made, len(values), vector)

    def cell(self, buffer: Buffer, index: Index, held: DType) -> Cell:
        code = self._code
        if isinstance(buffer, SharedBuffer):
            return Cell(self.local(buffer, index), code.word(named("Scope", "Workgroup")), None)
        if code.has_memory_model:
            code.enable("VulkanMemoryModelDeviceScope")
        each = self._parts(buffer.dtype)[1]
        pointer = self._pointer(buffer, index, code.type(held), each)
        return Cell(pointer, code.word(named("Scope", "Device")), self._shift(buffer, index) if each > 1 else None)

    def to_bits(self, value: Id, dtype: DType, held: DType) -> Id:
        """A value as the integer that holds it, unless it is held as itself."""
        if dtype is held or dtype.is_integer:
            return value
        code = self._code
        return resize(code, value, PRED, held) if dtype is PRED else code.pure("OpBitcast", code.type(held), value)

    def from_bits(self, bits: Id, held: DType, dtype: DType) -> Id:
        if dtype is held or dtype.is_integer:
            return bits
        code = self._code
        return (
            field(code, bits, code.word(0), PRED) if dtype is PRED else code.pure("OpBitcast", code.type(dtype), bits)
        )

    def _held_as(self, local: Buffer) -> DType:
        """Only integers can be compared and swapped."""
        if isinstance(local, SharedBuffer) and (local in self._updated or local.dtype is PRED):
            return U64 if local.dtype.bits == 64 else U32
        return local.dtype

    def local_access(self, buffer: Buffer) -> list[int]:
        """Under the memory model, a barrier orders only the accesses that say that they are not private."""
        is_marked = self._code.has_memory_model and isinstance(buffer, SharedBuffer)
        return [named("MemoryAccess", "NonPrivatePointer")] * is_marked

    def local(self, buffer: Buffer, index: Index) -> Id:
        code, element = self._code, self._code.type(self._held_as(buffer))
        storage = "Workgroup" if isinstance(buffer, SharedBuffer) else "Function"
        if buffer not in self._locals:
            self._locals[buffer] = code.variable(storage, code.declare("OpTypeArray", element, code.word(buffer.size)))
        number = self._indices.value(index, S32)
        return code.pure("OpAccessChain", code.pointer_type(storage, element), self._locals[buffer], number)

    def _narrow_type(self, dtype: DType) -> Id | None:
        """If the device can load and store one alone."""
        code, bits = self._code, 8 * dtype.itemsize
        if not code.features.stores_alone(dtype.itemsize):
            return None
        code.enable(f"StorageBuffer{bits}BitAccess")
        return code.declare("OpTypeInt", bits, 0)

    @staticmethod
    def _parts(dtype: DType) -> tuple[DType, int]:
        """What a vector is made of, and how many elements each of those holds."""
        return (U32, WORD_BYTES // dtype.itemsize) if dtype.itemsize < WORD_BYTES else (dtype, 1)

    def _pack(self, values: Sequence[Id], dtype: DType) -> Id:
        word = self._code.word(0)
        for n, value in enumerate(values):
            word = with_field(self._code, word, self._code.word(8 * dtype.itemsize * n), dtype, value)
        return word

    def _shift(self, buffer: Buffer, index: Index) -> Id:
        itemsize = buffer.dtype.itemsize
        return self._indices.value(index % (WORD_BYTES // itemsize) * (8 * itemsize), S32)

    def _store_in_word(self, buffer: Buffer, index: Index, value: Id) -> None:
        """Other threads may be storing the rest of the word, so only the bits that have to change are touched."""
        code, word = self._code, self._code.type(U32)
        pointer, scope, shift = self.cell(buffer, index, U32)
        assert shift
        for op, around in (("OpAtomicAnd", -1), ("OpAtomicOr", 0)):
            bits = with_field(code, code.word(around), shift, buffer.dtype, value)
            code.make(op, word, pointer, scope, code.word(0), bits)

    def _load(self, buffer: Buffer, index: Index, type: Id, count: int) -> Id:
        pointer = self._pointer(buffer, index, type, count)
        return self._code.make("OpLoad", type, pointer, ALIGNED, count * buffer.dtype.itemsize)

    def _store(self, buffer: Buffer, index: Index, type: Id, count: int, value: Id) -> None:
        pointer = self._pointer(buffer, index, type, count)
        self._code.do("OpStore", pointer, value, ALIGNED, count * buffer.dtype.itemsize)

    def _pointer(self, buffer: Buffer, index: Index, type: Id, count: int) -> Id:
        """To the aligned `count` elements among which the index lies, as one value of that type."""
        code, size, address = self._code, count * buffer.dtype.itemsize, self._parameters.address(buffer)
        qualities = ("Coherent",) if buffer in self._coherent else () if buffer in self._written else READ_ONLY
        if buffer.byte_size < WORD_RANGE:
            return element_pointer(code, address, type, size, self._indices.value(index // count, S32), qualities)
        # A driver may work out an array's offsets in 32 bits.
        long, offset = code.type(S64), self._indices.value(index // count * size, S64)
        moved = code.pure("OpIAdd", long, code.pure("OpBitcast", long, address), offset)
        return element_pointer(
            code, code.pure("OpBitcast", code.type(U32, 2), moved), type, size, code.word(0), qualities
        )
