"""A kernel's arguments: the addresses of its buffers, in push constants, or in a table if they would not fit."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.backends.vulkan.spirv.code import Code, named
from fusewright.backends.vulkan.spirv.integers import from_halves
from fusewright.ir.graph.dtypes import U32, U64, DType
from fusewright.ir.kernel.ir import Buffer
from fusewright.spirv.module import Id

DEVICE_MEMORY = "PhysicalStorageBuffer"
READ_ONLY = ("NonWritable", "Restrict")
ALIGNED = named("MemoryAccess", "Aligned")

_ADDRESS_BYTES = 8


class Parameters:
    """An address is a pair of words, which needs no 64-bit integers."""

    def __init__(self, code: Code, buffers: Sequence[Buffer]) -> None:
        self._code = code
        self.positions = {buffer: n for n, buffer in enumerate(buffers)}
        self.by_table = len(buffers) * _ADDRESS_BYTES > code.features.push_constant_bytes
        self._pair = code.type(U32, 2)
        pushed = code.block_type(self._pair, _ADDRESS_BYTES, 1 if self.by_table else len(buffers))
        self._pushed = code.variable("PushConstant", pushed)

    def address(self, buffer: Buffer) -> Id:
        code, position = self._code, self.positions[buffer]
        if not self.by_table:
            return self._push_constant(position)
        entry = element_pointer(
            code, self._push_constant(0), self._pair, _ADDRESS_BYTES, code.word(position), READ_ONLY
        )
        return code.pure("OpLoad", self._pair, entry, ALIGNED, _ADDRESS_BYTES)

    def hide(self, value: Id, dtype: DType) -> Id:
        """Lavapipe takes x * 0 for 0 and x + 0 for x, whatever the float controls say. And with AVX-512, LLVM may mix
        up the operands of a chain of bitwise ops that ends in a select.
        """
        return self.opaque(value, dtype) if self._code.features.optimises_wrongly else value

    def opaque(self, value: Id, dtype: DType) -> Id:
        """The same integer, plus a 0 made from an address's last bit, so that no driver can see its origin."""
        code, word = self._code, self._code.type(U32)
        low = code.pure("OpCompositeExtract", word, self._push_constant(0), 0)
        zero = code.pure("OpIMul", word, code.pure("OpBitwiseAnd", word, low, code.word(1)), low)
        addend = from_halves(code, [zero, zero], dtype) if dtype.bits == 64 else zero
        return code.pure("OpIAdd", code.type(dtype), value, addend)

    def _push_constant(self, position: int) -> Id:
        code = self._code
        pointer = code.pointer_type("PushConstant", self._pair)
        return code.pure(
            "OpLoad", self._pair, code.pure("OpAccessChain", pointer, self._pushed, code.word(0), code.word(position))
        )


def element_pointer(code: Code, address: Id, element: Id, size: int, number: Id, qualities: Sequence[str]) -> Id:
    """Into the array, of elements of that type and size, that lies at an address."""
    block = code.pointer_type(DEVICE_MEMORY, code.block_type(element, size, None, qualities))
    if code.features.int64:
        array = code.pure("OpConvertUToPtr", block, code.pure("OpBitcast", code.type(U64), address))
    else:
        array = code.pure("OpBitcast", block, address)
    return code.pure("OpAccessChain", code.pointer_type(DEVICE_MEMORY, element), array, code.word(0), number)
