"""Indices and memory accesses. How an index moves with the lanes makes an access a scalar, a vector or a gather."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.backends.llvm.operations import overload
from fusewright.backends.llvm.text import (
    Body,
    Copies,
    integers,
    literal,
    memory_type,
    scalar_type,
    shuffle_mask,
    vector_type,
)
from fusewright.ir.graph.dtypes import F32, F64, PRED, U8, DType, signed
from fusewright.ir.indexing import Div, Index, Mod, Var, constant
from fusewright.ir.kernel.ir import Buffer, Const, For, Stretch
from fusewright.ir.targets import CACHE_LINE

_BYTES_AHEAD = 1024
_PAGE_BYTES = 4096
_MOST_COPIES = 2048
_SHARING_A_CHOICE = 128  # elements, so that the steps of a loop that is written out do
_WIDEST_SHUFFLED_STRIDE = 4


@dataclass(eq=False, slots=True)
class Operand:
    """A value as text. It is a vector if it has lanes, and is defined in the scope at that depth."""

    text: str
    lanes: int = 0
    depth: int = 0


class Addressing:
    """Vectors have a power of two of lanes, which LLVM keeps in registers; those past the axis never touch memory."""

    def __init__(self, body: Body, pointers: dict[Buffer, str]) -> None:
        self._body = body
        self._pointers = pointers
        self._depths: dict[Buffer, int] = {}  # of the pointers that are made inside loops
        self._variables: dict[Var, tuple[Operand, int]] = {}  # with its width in bits
        self.lane: Var | None = None
        self.lanes = 0

    def define(self, var: Var, operand: Operand, bits: int = 64) -> None:
        self._variables[var] = operand, bits

    def splat(self, operand: Operand, element: str, lanes: int) -> str:
        if operand.lanes or not lanes:
            return operand.text
        if operand.text[0] != "%":
            return f"splat ({element} {operand.text})"
        vector = vector_type(element, lanes)
        first = self._body.once(f"insertelement {vector} poison, {element} {operand.text}, i64 0", operand.depth)
        return self._body.once(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer", operand.depth
        )

    def fence(self, text: str, dtype: DType, lanes: int) -> str:
        """The same value, at no cost, but nothing that uses it can become part of the instruction that makes it."""
        define, as_float = functools.partial(self._body.once, depth=self._body.depth), F32 if dtype.bits == 32 else F64
        own, floats = (vector_type(scalar_type(each), lanes) for each in (dtype, as_float))
        text = define(f"bitcast {own} {text} to {floats}")
        text = define(f"call {floats} @llvm.arithmetic.fence.{overload(as_float, lanes)}({floats} {text})")
        return define(f"bitcast {floats} {text} to {own}")

    def resize(self, operand: Operand, bits: int, wanted: int, extend: str = "sext") -> Operand:
        if bits == wanted:
            return operand
        given, made = (vector_type(f"i{width}", operand.lanes) for width in (bits, wanted))
        text = self._body.once(
            f"{extend if wanted > bits else 'trunc'} {given} {operand.text} to {made}", operand.depth
        )
        return Operand(text, operand.lanes, operand.depth)

    def bits_for(self, index: Index) -> int:
        """A vector of indices is half the size if all that is computed on the way fits 32 bits."""
        parts = [index, *(division.inner for division in index.divisions())]
        return 32 if self._varies(index) and all(max(-part.lo, part.hi) < 1 << 30 for part in parts) else 64

    def counter_bits(self, loop: For) -> int:
        return 64

    def index(self, index: Index, bits: int = 64) -> Operand:
        """Terms are added from the outermost loop inwards, so that each partial sum is made where it first can be."""
        uniform = Index({atom: factor for atom, factor in index.terms.items() if not self._varies(atom)}, index.const)
        total = self._sum([(self._atom(atom, 64), factor) for atom, factor in uniform.terms.items()], index.const, 64)
        if len(uniform.terms) == len(index.terms):
            return self.resize(total, 64, bits)
        terms = [(self._atom(atom, bits), factor) for atom, factor in index.terms.items() if atom not in uniform.terms]
        return self._sum(
            [*terms, (self.resize(total, 64, bits), 1)] if uniform.terms or index.const else terms, 0, bits
        )

    def below(self, index: Index, extent: int) -> Operand:
        """Whether 0 <= index < extent. LLVM can make a blend or a shuffle of a literal mask only."""
        if self.lane and index.vars == self.lane.vars:
            at = (index.substitute({self.lane: constant(min(n, self.lane.hi))}).const for n in range(self.lanes))
            return Operand(integers("i1", (int(0 <= number < extent) for number in at)), self.lanes)
        bits = self.bits_for(index) if extent < 1 << 31 else 64
        return self._binary("icmp ult", self.index(index, bits), Operand(str(extent)), bits)

    def in_any_lane(self, condition: Operand) -> str:
        if not condition.lanes:
            return condition.text
        real = self._body.define(f"and {self._real_lanes()}, {condition.text}")
        return self._body.define(f"call i1 @llvm.vector.reduce.or.v{self.lanes}i1(<{self.lanes} x i1> {real})")

    def load(self, buffer: Buffer, index: Index, guarded: bool) -> Operand:
        body, element = self._body, memory_type(buffer.dtype)
        stride = self._stride(index)
        if stride == 0:
            pointer = self._scalar_pointer(buffer, index, guarded)
            align = self._alignment(buffer, index, guarded)
            loaded = Operand(body.define(f"load {element}, ptr {pointer}, align {align}"), 0, body.depth)
        elif stride is None and not guarded and (shuffled := self._shuffled_load(buffer, index)):
            loaded = Operand(shuffled, self.lanes, body.depth)
        elif stride is None or (guarded and abs(stride) > _WIDEST_SHUFFLED_STRIDE):
            loaded = Operand(self._gather(buffer, index, guarded), self.lanes, body.depth)
        else:
            load = self._masked_load if guarded else self._strided_load
            loaded = Operand(load(buffer, index, stride), self.lanes, body.depth)
        if buffer.dtype is PRED:
            test = f"icmp ne {vector_type('i8', loaded.lanes)} {loaded.text}, zeroinitializer"
            return Operand(body.define(test), loaded.lanes, loaded.depth)
        return loaded

    def load_or(self, buffer: Buffer, index: Index, is_inside: Operand, fill: Const) -> Operand | None:
        """Reads either the buffer or copies of the constant, with no choice left to the loops inside the condition.

        None if the lanes do not read one stretch, or choose differently where a plain load and a blend will do.
        """
        may_leave = index.lo < 0 or index.hi >= buffer.size
        if is_inside.lanes and may_leave and self._stride(index) == 1 and buffer.dtype.itemsize >= 4:
            mask = self._unknown(self._body.define(f"and {self._real_lanes()}, {is_inside.text}"), buffer.dtype.bits)
            others = f"splat ({memory_type(buffer.dtype)} {literal(fill)})"
            loaded = self._load_under(mask, self.lanes, buffer, self._at_lane(index, 0), others)
            return Operand(loaded, self.lanes, self._body.depth)
        if is_inside.lanes or self._stride(index) not in (0, 1):
            return None
        inner = Index({atom: 1 for atom in index.terms if atom is self.lane}, index.const % _SHARING_A_CHOICE)
        depths = {atom: self._atom(atom, 64).depth for atom in index.terms if atom is not self.lane}
        depth = is_inside.depth
        for atom in sorted(depths, key=lambda atom: -depths[atom]):
            wider = inner + Index({atom: index.terms[atom]}, 0)
            if depths[atom] > depth and wider.lo >= 0 and wider.hi < _MOST_COPIES:
                inner = wider
            else:
                depth = max(depth, depths[atom])
        start = index - inner
        pointer = self._pointer(buffer, start - start.const)
        pointer = self._body.once(f"getelementptr {memory_type(buffer.dtype)}, ptr {pointer}, i64 {start.const}", depth)
        chosen = Buffer(buffer.dtype, 1 << inner.hi.bit_length())
        copies = self._body.use(Copies(fill, chosen.size))
        self._pointers[chosen] = self._body.once(f"select i1 {is_inside.text}, ptr {pointer}, ptr {copies}", depth)
        return self.load(chosen, inner, guarded=False)

    def _unknown(self, mask: str, bits: int) -> str:
        """The same mask, at no cost. Where LLVM 22 knows a register's worth to be false, it may load them all."""
        flags, words = vector_type("i1", self.lanes), vector_type(f"i{bits}", self.lanes)
        hidden = self.fence(self._body.define(f"sext {flags} {mask} to {words}"), signed(bits), self.lanes)
        return self._body.define(f"icmp slt {words} {hidden}, zeroinitializer")

    def load_from_row(self, buffer: Buffer, index: Index) -> Operand | None:
        """A guarded load with no mask, if the lanes read one row, which is wholly inside the buffer or outside."""
        sizes = {math.gcd(factor, buffer.size) for factor in (0, *index.terms.values())}
        for size in sorted(sizes, reverse=True) if self._varies(index) else ():
            inner = Index({atom: factor for atom, factor in index.terms.items() if factor % size}, index.const % size)
            if inner.lo >= 0 and inner.hi < size and not self._varies(start := index - inner):
                row, pointer = (
                    Buffer(buffer.dtype, size),
                    self._pointer_if(buffer, start, self.below(start, buffer.size)),
                )
                self._pointers[row], self._depths[row] = pointer.text, pointer.depth
                return self.load(row, inner, guarded=False)
        return None

    def start_of(self, stretch: Stretch) -> str:
        return self._pointer(stretch.buffer, stretch.start)

    def prefetch(self, buffer: Buffer, index: Index) -> None:
        """For reading, into the second cache."""
        self._body.line(f"call void @llvm.prefetch.p0(ptr {self._pointer(buffer, index)}, i32 0, i32 2, i32 1)")

    def fetch_ahead(self, buffer: Buffer, index: Index) -> None:
        """The lines that a run of neighbouring elements will soon come to."""
        itemsize = buffer.dtype.itemsize
        for offset in range(_BYTES_AHEAD, _BYTES_AHEAD + self.lanes * itemsize, CACHE_LINE):
            self.prefetch(buffer, self._at_lane(index, 0) + offset // itemsize)

    def interleaving(self, index: Index) -> int:
        """How many stores like one at this index, each a place further on, would fill a vector between them; or 0."""
        stride = self._stride(index) or 0
        return stride if 1 < stride <= _WIDEST_SHUFFLED_STRIDE else 0

    def store_interleaved(self, buffer: Buffer, index: Index, values: Sequence[Operand]) -> None:
        assert self.lane
        body, element, lanes = self._body, memory_type(buffer.dtype), self.lanes
        texts = [self.splat(self._as_stored(buffer, value), element, lanes) for value in values]
        if len(texts) > 2:
            half, both = vector_type(element, lanes), shuffle_mask(range(2 * lanes))
            pairs = zip(texts[::2], [*texts[1::2], "poison"])
            texts = [body.define(f"shufflevector {half} {a}, {half} {b}, {both}") for a, b in pairs]
        vector = vector_type(element, lanes if len(values) == 2 else 2 * lanes)
        picked = [number * lanes + lane for lane in range(self.lane.extent) for number in range(len(values))]
        text = body.define(f"shufflevector {vector} {texts[0]}, {vector} {texts[1]}, {shuffle_mask(picked)}")
        pointer = self._pointer(buffer, self._at_lane(index, 0))
        body.line(f"store {vector_type(element, len(picked))} {text}, ptr {pointer}, align {buffer.dtype.itemsize}")

    def store(self, buffer: Buffer, index: Index, value: Operand) -> None:
        body, element, align = self._body, memory_type(buffer.dtype), self._alignment(buffer, index)
        value, stride = self._as_stored(buffer, value), self._stride(index)
        if stride == 0:
            assert not value.lanes, "lanes that differ are stored to one place"
            body.line(f"store {element} {value.text}, ptr {self._pointer(buffer, index)}, align {align}")
            return
        assert self.lane
        count, vector = self.lane.extent, vector_type(element, self.lanes)
        text = self.splat(value, element, self.lanes)
        if stride in (1, -1):
            if stride < 0 or count < self.lanes:
                text = body.define(
                    f"shufflevector {vector} {text}, {vector} poison, {shuffle_mask(range(count)[::stride])}"
                )
            pointer = self._pointer(buffer, self._at_lane(index, 0 if stride > 0 else count - 1))
            store = self._vector_store(buffer, index)
            body.line(f"{store} {vector_type(element, count)} {text}, ptr {pointer}, align {align}")
        elif stride is None:
            pointers, mask = self._vector_of_pointers(buffer, index, False), self._real_lanes()
            name = f"llvm.masked.scatter.{self._overload(buffer)}.v{self.lanes}p0"
            body.line(f"call void @{name}({vector} {text}, <{self.lanes} x ptr> {pointers}, i32 {align}, {mask})")
        else:
            for number in range(count):
                part = body.define(f"extractelement {vector} {text}, i64 {number}")
                body.line(
                    f"store {element} {part}, ptr {self._pointer(buffer, self._at_lane(index, number))}, align {align}"
                )

    def store_past_caches(self, buffer: Buffer, index: Index, value: Operand) -> None:
        """Of neighbouring elements. That takes an aligned address, and a fence before another thread may look."""
        body, element = self._body, memory_type(buffer.dtype)
        text = self.splat(self._as_stored(buffer, value), element, self.lanes)
        pointer = self._pointer(buffer, self._at_lane(index, 0))
        store = f"store {vector_type(element, self.lanes)} {text}, ptr {pointer}"
        excess = body.define(f"and i64 {body.define(f'ptrtoint ptr {pointer} to i64')}, 15")
        with body.when(body.define(f"icmp eq i64 {excess}, 0")):
            body.line(f"{store}, align 16, !nontemporal !{{i32 1}}")
        with body.when(body.define(f"icmp ne i64 {excess}, 0")):
            body.line(f"{store}, align {buffer.dtype.itemsize}")

    def _vector_store(self, buffer: Buffer, index: Index) -> str:
        return "store"

    def _as_stored(self, buffer: Buffer, value: Operand) -> Operand:
        if buffer.dtype is not PRED:
            return value
        widen = f"zext {vector_type('i1', value.lanes)} {value.text} to {vector_type('i8', value.lanes)}"
        return Operand(self._body.define(widen), value.lanes, self._body.depth)

    def _alignment(self, buffer: Buffer, index: Index, guarded: bool = False) -> int:
        return buffer.dtype.itemsize

    def _varies(self, part: Index | Var | Div | Mod) -> bool:
        return any(var is self.lane or self._variables[var][0].lanes for var in part.vars) if self.lane else False

    def _stride(self, index: Index) -> int | None:
        if self.lane is None:
            return 0
        for var in index.vars:
            if var is not self.lane and self._variables[var][0].lanes:
                return None
        return index.stride(self.lane)

    def _at_lane(self, index: Index, number: int) -> Index:
        assert self.lane
        terms = dict(index.terms)
        offset = terms.pop(self.lane) * number
        return Index(terms, index.const + offset)

    def _atom(self, atom: Var | Div | Mod, bits: int) -> Operand:
        if atom is self.lane:  # spare lanes repeat the last, so that every lane has an index that exists
            numbers = (min(number, atom.hi) for number in range(self.lanes))
            return Operand(integers(f"i{bits}", numbers), self.lanes)
        if isinstance(atom, Var):
            return self.resize(*self._variables[atom], bits, "zext")  # a variable is never negative
        opcode = "udiv" if isinstance(atom, Div) else "urem"
        return self._binary(opcode, self.index(atom.inner, bits), Operand(str(atom.by)), bits)

    def _binary(self, opcode: str, first: Operand, second: Operand, bits: int) -> Operand:
        lanes, depth, element = first.lanes or second.lanes, max(first.depth, second.depth), f"i{bits}"
        if not lanes:
            return Operand(self._body.once(f"{opcode} {element} {first.text}, {second.text}", depth), 0, depth)
        args = f"{self.splat(first, element, lanes)}, {self.splat(second, element, lanes)}"
        return Operand(self._body.once(f"{opcode} {vector_type(element, lanes)} {args}", depth), lanes, depth)

    def _sum(self, terms: list[tuple[Operand, int]], const: int, bits: int) -> Operand:
        total = None
        for operand, factor in sorted(terms, key=lambda term: term[0].depth):
            term = operand if factor == 1 else self._binary("mul", operand, Operand(str(factor)), bits)
            total = self._binary("add", total, term, bits) if total else term
        if total is None:
            return Operand(str(const))
        return self._binary("add", total, Operand(str(const)), bits) if const else total

    def _pointer(self, buffer: Buffer, index: Index) -> str:
        """The constant comes last, where it becomes part of the instruction that uses the address."""
        element, pointer, depth = memory_type(buffer.dtype), self._pointers[buffer], self._depths.get(buffer, 0)
        terms = [(self._atom(atom, 64), factor) for atom, factor in index.terms.items()]
        terms.sort(key=lambda term: term[0].depth)
        for n, (operand, factor) in enumerate(terms):
            if n and depth < operand.depth == terms[-1][0].depth:
                # Or LLVM analyses the outer loops' part again for each access: half of a convolution's compilation.
                pointer = self._body.once(f"freeze ptr {pointer}", depth)
            offset, depth = operand.text, max(depth, operand.depth)
            if factor != 1:
                offset = self._body.once(f"mul i64 {offset}, {factor}", operand.depth)
            pointer = self._body.once(f"getelementptr {element}, ptr {pointer}, i64 {offset}", depth)
        if index.const:
            return self._body.once(f"getelementptr {element}, ptr {pointer}, i64 {index.const}", self._body.depth)
        return pointer

    def _pointer_if(self, buffer: Buffer, index: Index, condition: Operand) -> Operand:
        """Otherwise that of the first element."""
        offset = self.index(index)
        depth = max(condition.depth, offset.depth)
        chosen = self._body.once(f"select i1 {condition.text}, i64 {offset.text}, i64 0", depth)
        pointer = f"getelementptr {memory_type(buffer.dtype)}, ptr {self._pointers[buffer]}, i64 {chosen}"
        return Operand(self._body.once(pointer, depth), 0, depth)

    def _scalar_pointer(self, buffer: Buffer, index: Index, guarded: bool) -> str:
        if not guarded:
            return self._pointer(buffer, index)
        return self._pointer_if(buffer, index, self.below(index, buffer.size)).text

    def _strided_load(self, buffer: Buffer, index: Index, stride: int) -> str:
        assert self.lane
        body, element, count = self._body, memory_type(buffer.dtype), self.lane.extent
        align = f"align {buffer.dtype.itemsize}"
        if abs(stride) > _WIDEST_SHUFFLED_STRIDE:
            text, vector = "zeroinitializer", vector_type(element, self.lanes)
            for number in range(count):
                one = body.define(f"load {element}, ptr {self._pointer(buffer, self._at_lane(index, number))}, {align}")
                text = body.define(f"insertelement {vector} {text}, {element} {one}, i64 {number}")
            return text
        first, span, picked = self._stretch(buffer, index, stride)
        if span % stride and count == self.lanes > 2:
            return self._in_halves(buffer, first, span, picked)
        whole = vector_type(element, span)
        return self._pick(
            picked, body.define(f"load {whole}, ptr {self._pointer(buffer, first)}, {align}"), whole, span
        )

    def _shuffled_load(self, buffer: Buffer, index: Index) -> str | None:
        """If the lanes read one short stretch, in an order that is known now."""
        assert self.lane
        own = Index({atom: factor for atom, factor in index.terms.items() if self._varies(atom)}, 0)
        if own.vars != self.lane.vars:
            return None
        places = [own.substitute({self.lane: constant(number)}).const for number in range(self.lane.extent)]
        least, span = min(places), max(places) - min(places) + 1
        if span > _WIDEST_SHUFFLED_STRIDE * len(places):
            return None
        element, width = memory_type(buffer.dtype), 1 << (span - 1).bit_length()
        stretch, pointer = vector_type(element, span), self._pointer(buffer, index - own + least)
        text = self._body.define(f"load {stretch}, ptr {pointer}, align {buffer.dtype.itemsize}")
        # LLVM would make a longer vector from an odd one lane by lane.
        text = self._body.define(f"shufflevector {stretch} {text}, {stretch} poison, {shuffle_mask(range(width))}")
        return self._pick([place - least for place in places], text, vector_type(element, width), width)

    def _in_halves(self, buffer: Buffer, first: Index, span: int, picked: range) -> str:
        """Two loads that fill registers, and overlap. LLVM would piece the end of an odd span together."""
        size = self.lanes // 2 * abs(picked.step)
        half, align = vector_type(memory_type(buffer.dtype), size), buffer.dtype.itemsize
        low, high = (
            self._body.define(f"load {half}, ptr {self._pointer(buffer, start)}, align {align}")
            for start in (first, first + (span - size))
        )
        mask = shuffle_mask([place if place < size else place + 2 * size - span for place in picked])
        return self._body.define(f"shufflevector {half} {low}, {half} {high}, {mask}")

    def _masked_load(self, buffer: Buffer, index: Index, stride: int) -> str:
        body, bits = self._body, self.bits_for(index) if buffer.size < 1 << 31 else 64
        first, span, picked = self._stretch(buffer, index, stride)
        width = max(self.lanes, 1 << (span - 1).bit_length())
        places = self._binary("add", self.index(first, bits), Operand(integers(f"i{bits}", range(width)), width), bits)
        inside, flags = self._binary("icmp ult", places, Operand(str(buffer.size)), bits), vector_type("i1", width)
        mask = body.define(f"and {flags} {integers('i1', (int(n < span) for n in range(width)))}, {inside.text}")
        text = self._load_under(mask, width, buffer, first, "zeroinitializer")
        return self._pick(picked, text, vector_type(memory_type(buffer.dtype), width), width)

    def _load_under(self, mask: str, width: int, buffer: Buffer, first: Index, others: str) -> str:
        """Over a page that is not mapped, even lanes that are masked take hundreds of cycles."""
        if max(-first.lo, first.hi - buffer.size) * buffer.dtype.itemsize > _PAGE_BYTES:
            pointer = self._pointer_if(buffer, first, self.below(first + width, buffer.size + width)).text
        else:
            pointer = self._pointer(buffer, first)
        whole, name = vector_type(memory_type(buffer.dtype), width), self._overload(buffer, width)
        args = f"ptr {pointer}, i32 {buffer.dtype.itemsize}, {vector_type('i1', width)} {mask}, {whole} {others}"
        return self._body.define(f"call {whole} @llvm.masked.load.{name}.p0({args})")

    def _stretch(self, buffer: Buffer, index: Index, stride: int) -> tuple[Index, int, range]:
        """Where the lanes' elements begin, how many lie from there to their end, and which of those they are.

        In an array of pairs or the like it takes whole ones, which fill registers and are loaded once for all parts.
        """
        assert self.lane
        count, step = self.lane.extent, abs(stride)
        first, span = self._at_lane(index, 0 if stride > 0 else count - 1), (count - 1) * step + 1
        if step == 1 or any(number % step for number in (buffer.size, *first.terms.values())):
            return first, span, range(span)[::stride]
        part = first.const % step
        return first - part, count * step, range(part, part + span)[::stride]

    def _pick(self, picked: Sequence[int], text: str, whole: str, width: int) -> str:
        if width == self.lanes and list(picked) == list(range(len(picked))):
            return text
        mask = shuffle_mask([*picked, *[width] * (self.lanes - len(picked))])
        return self._body.define(f"shufflevector {whole} {text}, {whole} zeroinitializer, {mask}")

    def _gather(self, buffer: Buffer, index: Index, guarded: bool) -> str:
        vector = vector_type(memory_type(buffer.dtype), self.lanes)
        name = f"llvm.masked.gather.{self._overload(buffer)}.v{self.lanes}p0"
        args = f"<{self.lanes} x ptr> {self._vector_of_pointers(buffer, index, guarded)}, i32 {buffer.dtype.itemsize}"
        return self._body.define(f"call {vector} @{name}({args}, {self._real_lanes()}, {vector} zeroinitializer)")

    def _vector_of_pointers(self, buffer: Buffer, index: Index, guarded: bool) -> str:
        offsets = self._offsets(buffer, index, guarded)
        return self._body.define(f"getelementptr {memory_type(buffer.dtype)}, ptr {self._pointers[buffer]}, {offsets}")

    def _offsets(self, buffer: Buffer, index: Index, guarded: bool) -> str:
        """A vector, with its type."""
        bits = self.bits_for(index)
        offsets, vector = self.index(index, bits).text, vector_type(f"i{bits}", self.lanes)
        if guarded:
            inside = f"{vector_type('i1', self.lanes)} {self.below(index, buffer.size).text}"
            offsets = self._body.define(f"select {inside}, {vector} {offsets}, {vector} zeroinitializer")
        return f"{vector} {offsets}"

    def _real_lanes(self) -> str:
        assert self.lane
        return f"<{self.lanes} x i1> {integers('i1', (int(number <= self.lane.hi) for number in range(self.lanes)))}"

    def _overload(self, buffer: Buffer, lanes: int = 0) -> str:
        return overload(U8 if buffer.dtype is PRED else buffer.dtype, lanes or self.lanes)
