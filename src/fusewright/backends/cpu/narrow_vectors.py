"""Memory accesses for a processor without AVX-512, whose gathers and masked stores are slow where it has them."""

from __future__ import annotations

from collections.abc import Iterator

from fusewright.backends.llvm.addressing import Addressing, Operand
from fusewright.backends.llvm.pieces import Pieces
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
        if buffer.dtype.is_float and not any(number % 2 for number in (buffer.size, *index.terms.values())):
            return self._gather_from_pairs(buffer, index, guarded)
        text, vector = "zeroinitializer", vector_type(element, self.lanes)
        for number, offset in enumerate(self._each_offset(buffer, index, guarded)):
            pointer = define(f"getelementptr {element}, ptr {self._pointers[buffer]}, i64 {offset}")
            part = define(f"load {element}, ptr {pointer}, align {buffer.dtype.itemsize}")
            text = define(f"insertelement {vector} {text}, {element} {part}, i64 {number}")
        return text

    def _gather_from_pairs(self, buffer: Buffer, index: Index, guarded: bool) -> str:
        """Each lane loads a whole pair, so that the two parts of a complex number share their loads."""
        define, element, part = self._body.define, memory_type(buffer.dtype), index.const % 2
        offsets = list(self._each_offset(buffer, index - part, guarded))
        pairs = Pieces(element, 2 * self.lanes, 2, len(offsets))
        pointers = (define(f"getelementptr {element}, ptr {self._pointers[buffer]}, i64 {at}") for at in offsets)
        loaded = [define(f"load {pairs.type}, ptr {pointer}, align {buffer.dtype.itemsize}") for pointer in pointers]
        whole = pairs.join(self._body, loaded)
        return self._pick(range(part, pairs.lanes, 2), whole, vector_type(element, pairs.lanes), pairs.lanes)

    def _each_offset(self, buffer: Buffer, index: Index, guarded: bool) -> Iterator[str]:
        """Taking a lane out of a vector is slow, so bytes come out a word at a time.

        Wider offsets must not: LLVM 22 may drop the mask that takes the lower half of such a word.
        """
        assert self.lane
        define, offsets, bits = self._body.define, self._offsets(buffer, index, guarded), self.bits_for(index)
        if buffer.size != 256 or self.lanes < 8:  # the offsets into any other table are hardly bytes
            for number in range(self.lane.extent):
                offset = define(f"extractelement {offsets}, i64 {number}")
                yield define(f"zext i{bits} {offset} to i64") if bits < 64 else offset
            return
        narrow, words = vector_type("i8", self.lanes), vector_type("i64", self.lanes // 8)
        packed = define(f"bitcast {narrow} {define(f'trunc {offsets} to {narrow}')} to {words}")
        for number in range(self.lane.extent):
            word = define(f"extractelement {words} {packed}, i64 {number // 8}")
            yield define(f"and i64 {define(f'lshr i64 {word}, {number % 8 * 8}')}, 255")
