"""Memory accesses for a processor without AVX-512, whose gathers and masked stores are slow where it has them."""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.backends.llvm.addressing import Addressing, Operand
from fusewright.backends.llvm.text import Body, memory_type, vector_type
from fusewright.ir.indexing import Index
from fusewright.ir.kernel.ir import Buffer
from fusewright.passes.cost.program import STATE_BYTES


class NarrowAddressing(Addressing):
    def __init__(self, body: Body, pointers: dict[Buffer, str]) -> None:
        super().__init__(body, pointers)
        self._loaded: set[tuple[Buffer, Index]] = set()

    def load(self, buffer: Buffer, index: Index, guarded: bool) -> Operand:
        self._loaded.add((buffer, index))
        return super().load(buffer, index, guarded)

    def _vector_store(self, buffer: Buffer, index: Index) -> str:
        """LLVM makes a masked store of one that may put back what was there. A small array is to stay in registers."""
        return "store volatile" if (buffer, index) in self._loaded and buffer.byte_size > STATE_BYTES else "store"

    def _masked_load(self, buffer: Buffer, index: Index, stride: int) -> str:
        """No instruction masks narrow elements. So a stretch that leaves the buffer is read from a copy of the rest."""
        if (itemsize := buffer.dtype.itemsize) >= 4:
            return super()._masked_load(buffer, index, stride)
        body, element = self._body, memory_type(buffer.dtype)
        first, span, picked = self._stretch(buffer, index, stride)
        whole, copy, pointer = vector_type(element, span), body.name(), self._pointer(buffer, first)
        body.scopes[0].lines.append(f"{copy} = alloca {whole}, align 32")
        is_inside = self.below(first, max(0, buffer.size - span + 1)).text
        with body.when(body.define(f"xor i1 {is_inside}, true"), is_rare=True):
            bounds = (self.index(first * -1 + edge).text for edge in (0, buffer.size))
            bounds = (body.define(f"call i64 @llvm.smax.i64(i64 {bound}, i64 0)") for bound in bounds)
            start, stop = (body.define(f"call i64 @llvm.smin.i64(i64 {bound}, i64 {span})") for bound in bounds)
            ends = (f"ptr {body.define(f'getelementptr {element}, ptr {x}, i64 {start}')}" for x in (copy, pointer))
            count = body.define(f"mul i64 {body.define(f'sub i64 {stop}, {start}')}, {itemsize}")
            body.line(f"call void @llvm.memcpy.p0.p0.i64({', '.join(ends)}, i64 {count}, i1 false)")
        source = body.define(f"select i1 {is_inside}, ptr {pointer}, ptr {copy}")
        loaded = body.define(f"load {whole}, ptr {source}, align {itemsize}")
        return self._pick(picked, body.define(f"freeze {whole} {loaded}"), whole, span)

    def _gather(self, buffer: Buffer, index: Index, guarded: bool) -> str:
        define, element = self._body.define, memory_type(buffer.dtype)
        text, vector = "zeroinitializer", vector_type(element, self.lanes)
        for number, offset in enumerate(self._each_offset(buffer, index, guarded)):
            pointer = define(f"getelementptr {element}, ptr {self._pointers[buffer]}, {offset}")
            part = define(f"load {element}, ptr {pointer}, align {buffer.dtype.itemsize}")
            text = define(f"insertelement {vector} {text}, {element} {part}, i64 {number}")
        return text

    def _each_offset(self, buffer: Buffer, index: Index, guarded: bool) -> Iterator[str]:
        """Taking a word out of a vector is slow, and through memory slower. So each word holds several."""
        assert self.lane
        define, offsets, bits = self._body.define, self._offsets(buffer, index, guarded), self.bits_for(index)
        if buffer.size == 256:  # they were most likely bytes, and LLVM takes long to narrow any others
            bits, narrow = 8, vector_type("i8", self.lanes)
            offsets = f"{narrow} {define(f'trunc {offsets} to {narrow}')}"
        each = min(self.lanes, 64 // bits)
        word, words = f"i{each * bits}", f"<{self.lanes // each} x i{each * bits}>"
        # Unfrozen, LLVM 22 may drop the mask of a word's lower half.
        packed = define(f"freeze {words} {define(f'bitcast {offsets} to {words}')}")
        for first in range(0, self.lane.extent, each):
            several = define(f"extractelement {words} {packed}, i64 {first // each}")
            for place in range(min(each, self.lane.extent - first)):
                offset = define(f"lshr {word} {several}, {place * bits}") if place else several
                yield f"{word} {define(f'and {word} {offset}, {(1 << bits) - 1}') if place < each - 1 else offset}"
