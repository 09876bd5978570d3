"""An `Accumulate` as one atomic instruction, or else as a loop that compares and swaps."""

from __future__ import annotations

from collections.abc import Callable

from fusewright.backends.vulkan.spirv.code import Code, Lacking
from fusewright.backends.vulkan.spirv.integers import field, with_field
from fusewright.backends.vulkan.spirv.memory import Memory
from fusewright.ir.graph.dtypes import F32, PRED, U32, U64, DType
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.combiners import plain_opcode
from fusewright.spirv.module import Id

# {} is S or U.
_INTEGER_OPS = {"add": "IAdd", "and": "And", "or": "Or", "xor": "Xor", "minimum": "{}Min", "maximum": "{}Max"}

# An atomic f32 add may flush subnormals. Beside a term this large they vanish anyway, and no sum is subnormal.
_SAFE_TO_FLUSH = ir.const(F32, 2.0**-100)


def move(code: Code, memory: Memory, update: ir.Accumulate, left: Id) -> None:
    source, target = update.buffers
    dtype, held = source.dtype, _held_as(code, source)
    pointer, scope, _ = memory.cell(source, update.indices[0], held)
    bits = memory.to_bits(left, dtype, held)
    old = code.make("OpAtomicExchange", code.type(held), pointer, scope, code.word(0), bits)
    memory.store(target, update.indices[1], memory.from_bits(old, held, dtype))


def _held_as(code: Code, buffer: ir.Buffer) -> DType:
    if buffer.dtype.bits < 64:
        return U32
    # The schedule puts such elements in shared memory only if the device has shaderSharedInt64Atomics.
    if not (code.features.int64_atomics or isinstance(buffer, ir.SharedBuffer)):
        raise Lacking("shaderBufferInt64Atomics", f"updates of {buffer.dtype} elements that may meet")
    code.enable("Int64Atomics")
    return U64


class Atomic:
    """`combine` writes the element's next value, given its present one."""

    def __init__(self, code: Code, memory: Memory, update: ir.Accumulate, combine: Callable[[Id], Id]) -> None:
        self._code, self._memory, self._combine = code, memory, combine
        (self._buffer,), (self._index,) = update.buffers, update.indices
        self._opcode = plain_opcode(update.combiner)
        self._dtype = self._buffer.dtype
        self._relaxed = code.word(0)

    def write(self, value: Id) -> None:
        code, dtype = self._code, self._dtype
        adds_floats = code.features.float32_atomic_add if dtype is F32 else code.features.float64_atomic_add
        if dtype.is_float and self._opcode == "add" and adds_floats and not isinstance(self._buffer, ir.SharedBuffer):
            self._add_float(value)
            return
        held = _held_as(code, self._buffer)
        if dtype.is_integer and dtype.bits >= 32 and self._opcode in _INTEGER_OPS:
            self._native("OpAtomic" + _INTEGER_OPS[self._opcode].format("S" if dtype.is_signed else "U"), value)
        else:
            self._compare_and_swap(held)

    def _native(self, op: str, value: Id) -> None:
        pointer, scope, _ = self._memory.cell(self._buffer, self._index, self._dtype)
        self._code.make(op, self._code.type(self._dtype), pointer, scope, self._relaxed, value)

    def _add_float(self, value: Id) -> None:
        code, pred = self._code, self._code.type(PRED)
        code.enable(f"AtomicFloat{self._dtype.bits}AddEXT", "SPV_EXT_shader_atomic_float_add")
        if self._dtype is not F32:
            self._native("OpAtomicFAddEXT", value)
            return
        size = code.glsl("FAbs", code.type(F32), value)
        is_tiny = code.pure("OpFOrdLessThan", pred, size, code.constant(F32, _SAFE_TO_FLUSH.bits))
        with code.when(code.pure("OpLogicalNot", pred, is_tiny)):
            self._native("OpAtomicFAddEXT", value)
        with code.when(is_tiny):
            self._compare_and_swap(U32)

    def _compare_and_swap(self, held: DType) -> None:
        code, memory, dtype, relaxed = self._code, self._memory, self._dtype, self._relaxed
        bits, pred = code.type(held), code.type(PRED)
        pointer, scope, shift = memory.cell(self._buffer, self._index, held)

        def attempt(state: list[Id]) -> tuple[list[Id], Id]:
            (old,) = state
            if shift:
                new = with_field(code, old, shift, dtype, self._combine(field(code, old, shift, dtype)))
            else:
                new = memory.to_bits(self._combine(memory.from_bits(old, held, dtype)), dtype, held)

            def swap() -> Id:
                return code.make("OpAtomicCompareExchange", bits, pointer, scope, relaxed, relaxed, new, old)

            found = code.value_when(code.pure("OpINotEqual", pred, old, new), bits, swap, old)
            return [found], code.pure("OpINotEqual", pred, old, found)

        code.repeat([bits], [code.make("OpAtomicLoad", bits, pointer, scope, relaxed)], attempt)
