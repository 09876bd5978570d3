"""Ops for which the processor has a way of its own. The library's way gives the same values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from fusewright.backends.cpu import routines
from fusewright.backends.cpu.long_runs import LongRuns, find_long_runs
from fusewright.backends.cpu.narrow_vectors import NarrowAddressing
from fusewright.backends.llvm.addressing import Addressing, Operand
from fusewright.backends.llvm.pieces import Pieces
from fusewright.backends.llvm.statements import SlowPaths, StatementWriter
from fusewright.backends.llvm.text import Body, scalar_type, vector_type
from fusewright.ir.graph.dtypes import BF16, F16, F32, F64, PRED, S8, S16, S32, U8, DType
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import is_pure, padded_load, uses, walk
from fusewright.ir.kernel.library import integers, trigonometry
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost import code

_FROM_SINGLE, _TO_SINGLE = ("fptrunc", "float", "half"), ("fpext", "half", "float")
_HALF_CASTS = {  # F16C, or AArch64's
    "widen": (("bitcast", "i16", "half"), _TO_SINGLE),
    "narrow": (_FROM_SINGLE, ("bitcast", "half", "i16")),
    "round_to": (_FROM_SINGLE, _TO_SINGLE),
}
_RANGES = {"minimum": 0b0100, "maximum": 0b0101}  # with the sign of the one that is chosen
_IN_WORDS = {("multiply_add_words", S32), ("multiply_add_moderate_pairs", F32)}
# By the types in the words, and then by the words in a register. LLVM joins a pmaddwd and an add if there is VNNI.
_WORD_PRODUCTS = {
    (S16, S16): {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"},
    (U8, S8): {words: f"x86.avx512.vpdpbusd.{32 * words}" for words in (4, 8, 16)},
    (S8, S8): {4: "aarch64.neon.sdot.v4i32.v16i8"},
    (BF16, BF16): {words: f"x86.avx512bf16.dpbf16ps.{32 * words}" for words in (4, 8, 16)},
    (U8, U8): {4: "aarch64.neon.udot.v4i32.v16i8"},
}


class CpuWriter(StatementWriter):
    def __init__(
        self,
        target: CpuTarget,
        body: Body,
        pointers: dict[ir.Buffer, str],
        slow_paths: SlowPaths,
        ftz: bool,
        poll: Callable[[ir.While], None] | None = None,
    ) -> None:
        addressing = Addressing if target.vector_bytes > 32 else NarrowAddressing
        super().__init__(body, pointers, slow_paths, ftz, poll, addressing)
        self._target = target
        self._runs = LongRuns()
        self._statements: list[ir.Statement] = []
        self._is_small = False
        self._steps: dict[str, int] = {}  # of a polynomial, since its registers last met

    def write_kernel(self, kernel: ir.Kernel) -> None:
        self._runs = find_long_runs(kernel) if self._target.hints_pay else LongRuns()
        self._statements, self._is_small = kernel.body, code.is_small(kernel.body)
        self.write(kernel.body)
        if self._runs.bypassing:
            self._body.line("call void @llvm.x86.sse.sfence()")

    @functools.cached_property
    def _left_to_selects(self) -> set[ir.Load]:
        """The loads that only pads use, and before anything is stored. Those may read from another address instead."""
        statements = walk(self._statements)
        found = {load for statement in statements if (load := padded_load(statement))}
        recent: set[ir.Statement] = set()
        for statement in statements if found else ():
            if padded_load(statement) not in recent:
                found.difference_update(uses(statement))
            if isinstance(statement, ir.Load):
                recent.add(statement)
            elif not is_pure(statement):
                recent.clear()
        return found

    def _load(self, load: ir.Load) -> Operand:
        if load.guarded and load in self._left_to_selects:
            return Operand("poison")  # its mask would take long to compile
        if load in self._runs.fetched:
            self._memory.fetch_ahead(load.buffer, load.index)
        return (load.guarded and self._memory.load_from_row(load.buffer, load.index)) or super()._load(load)

    def _store(self, stores: Sequence[ir.Store]) -> None:
        if (store := stores[0]) in self._runs.fetched:
            self._memory.fetch_ahead(store.buffer, store.index)
        if store in self._runs.bypassing:
            self._memory.store_past_caches(store.buffer, store.index, self._operand(store.value))
        else:
            super()._store(stores)

    def _op(self, op: ir.Op) -> Operand:
        if op.detail is ir.PADDING and (load := padded_load(op)) and load in self._left_to_selects:
            return self._load_padded(op, load)
        is_half = op.opcode in _HALF_CASTS and op.detail is F16
        if is_half and self._target.converts_f16 and op.args[0].dtype is not F64:  # which would call a library
            return self._cast_half(op)
        if (op.opcode, op.dtype) in _IN_WORDS and (lanes := max(self._operand(arg).lanes for arg in op.args)) >= 4:
            return self._multiply_words(op, lanes)
        if op.opcode in ("sin", "cos") and self._body.depth and not self._operand(op.args[0]).lanes:
            return self._of_one_angle(op)
        is_extremum = op.opcode in ("maximum", "minimum") and op.dtype.is_float and not self._target.orders_zeros
        if is_extremum and not any(isinstance(x, ir.Const) for x in op.args):
            lanes = max(self._operand(x).lanes for x in op.args)
            if not lanes:
                return self._extremum_of_scalars(op)
            if self._target.vector_bytes == 64 and lanes * op.dtype.itemsize >= 16:
                return self._extremum_of_vectors(op, lanes)
        is_by_variable = op.opcode == "divide" and op.dtype.is_integer and not isinstance(op.args[1], ir.Const)
        if (
            is_by_variable
            and op.detail is not integers.AS_INTEGERS
            and max(self._operand(x).lanes for x in op.args) > 2
        ):
            return super()._op(ir.Op("integer_quotient", op.dtype, op.args))
        if op.opcode == "multiply_add" and code.keeps_in_step(self._target) and not self._is_small:
            return self._in_step(op)
        return super()._op(op)

    def _other(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Call):
            self._call(statement)
        else:
            super()._other(statement)

    def _carried(self, dtype: DType) -> Pieces:
        """Not the registers that lie past the axis, in which LLVM would otherwise compute too."""
        lane, size = self._memory.lane, self._target.vector_bytes // dtype.itemsize
        if not lane or dtype is PRED or self._memory.lanes - lane.extent < size:
            return super()._carried(dtype)
        return Pieces(scalar_type(dtype), self._memory.lanes, size, math.ceil(lane.extent / size))

    def _following(self, loop: ir.For, counter: str, bits: int) -> str:
        """`expect` is no instruction, but hides a counter from LLVM's strength reduction, which takes long."""
        following = super()._following(loop, counter, bits)
        if not self._is_small or not code.is_short(loop):
            return following
        return self._body.define(f"call i64 @llvm.expect.i64(i64 {following}, i64 0)")

    def _call(self, statement: ir.Call) -> None:
        args = [f"ptr {self._memory.start_of(stretch)}" for stretch in statement.stretches]
        args += [f"i64 {self._memory.index(number).text}" for number in statement.numbers]
        function = self._body.use(routines.function_of(statement.routine, self._ftz))
        self._body.line(f"call void {function}({', '.join(args)}, i64 {statement.trips})")

    def _load_padded(self, select: ir.Op, load: ir.Load) -> Operand:
        condition, _, fill = select.args
        assert isinstance(fill, ir.Const)
        if loaded := self._memory.load_or(load.buffer, load.index, self._operand(condition), fill):
            return loaded
        left = self._values[load]  # another select may be on another branch, and loads for itself
        self._values[load] = super()._load(load) if load.guarded else left
        chosen, self._values[load] = super()._op(select), left
        return chosen

    def _in_step(self, op: ir.Op) -> Operand:
        """Short of registers, LLVM takes each of a value's through a whole polynomial in turn, so that every step waits
        for the last. Empty assembly that takes them all makes them meet now and then.
        """
        body, made, size = self._body, super()._op(op), self._target.vector_bytes // op.dtype.itemsize
        steps = 1 + max(self._steps.get(self._operand(factor).text, 0) for factor in op.args[:2])
        if not size < made.lanes <= code.REGISTERS_IN_STEP * size or steps < code.STEPS_APART:
            self._steps[made.text] = steps
            return made
        pieces = Pieces(scalar_type(op.dtype), made.lanes, size, made.lanes // size)
        numbers = range(pieces.number)
        struct, ties = ", ".join(pieces.type for _ in numbers), ",".join(["=x"] * pieces.number + [*map(str, numbers)])
        args = ", ".join(f"{pieces.type} {x}" for x in pieces.cut(body, made.text))
        met = body.define(f'call {{{struct}}} asm "", "{ties}"({args}) nounwind memory(none)')
        parts = [body.define(f"extractvalue {{{struct}}} {met}, {n}") for n in numbers]
        return Operand(pieces.join(body, parts), made.lanes, body.depth)

    def _of_one_angle(self, op: ir.Op) -> Operand:
        """A loop that steps an angle waits for its reduction, unless a branch that is predicted goes round that."""
        body, (x,) = self._body, op.args
        size = ir.Op("abs", x.dtype, (x,))
        is_large = ir.Op("less", PRED, (ir.const(x.dtype, trigonometry.SMALL_ANGLE), size))
        small = ir.Op("of_small_angle", x.dtype, (x,), op.opcode)
        self.write([size, is_large, small])
        skipped_from = body.block
        with body.when(self._operand(is_large).text):
            whole, reduced_in = super()._op(op).text, body.block
        phi = f"phi {scalar_type(x.dtype)} [{self._operand(small).text}, %{skipped_from}], [{whole}, %{reduced_in}]"
        return Operand(body.define(phi), 0, body.depth)

    def _extremum_of_scalars(self, op: ir.Op) -> Operand:
        """LLVM's own branches on a sign, which data make hard to predict.

        x86's instruction gives its second operand if they are equal, so the two orders differ only in a zero's sign.
        """
        define, kind, lanes = self._body.define, scalar_type(op.dtype), 128 // op.dtype.bits
        floats, words = vector_type(kind, lanes), vector_type(f"i{op.dtype.bits}", lanes)
        name = f"@llvm.x86.sse2.{op.opcode[:3]}.sd" if op.dtype is F64 else f"@llvm.x86.sse.{op.opcode[:3]}.ss"
        a, b = (self._operand(x).text for x in op.args)
        pair = [f"{floats} " + define(f"insertelement {floats} poison, {kind} {x}, i64 0") for x in (a, b)]
        picked = (define(f"call {floats} {name}({', '.join(order)})") for order in (pair, pair[::-1]))
        first, second = (define(f"bitcast {floats} {x} to {words}") for x in picked)
        merged = define(f"{'and' if op.opcode == 'maximum' else 'or'} {words} {first}, {second}")
        ordered = define(f"extractelement {floats} {define(f'bitcast {words} {merged} to {floats}')}, i64 0")
        has_nan, nan = (define(f"{opcode} {kind} {a}, {b}") for opcode in ("fcmp uno", "fadd"))
        return Operand(define(f"select i1 {has_nan}, {kind} {nan}, {kind} {ordered}"), 0, self._body.depth)

    def _extremum_of_vectors(self, op: ir.Op, lanes: int) -> Operand:
        """In half of LLVM's instructions. AVX-512's `range` orders zeros, but passes over a NaN."""
        body, size = self._body, min(lanes, 64 // op.dtype.itemsize)
        pieces, mask = Pieces(scalar_type(op.dtype), lanes, size, lanes // size), f"i{max(8, size)} -1"
        name = f"@llvm.x86.avx512.mask.range.p{'d' if op.dtype is F64 else 's'}.{size * op.dtype.bits}"
        rounding = ", i32 4" if name.endswith("512") else ""  # as the processor is set; only the widest form asks
        rest = f"i32 {_RANGES[op.opcode]}, {pieces.type} poison, {mask}{rounding}"
        parts, typed = [], pieces.type
        for a, b in zip(*(pieces.cut(body, self._spread(x, lanes)) for x in op.args)):
            ordered = body.define(f"call {typed} {name}({typed} {a}, {typed} {b}, {rest})")
            has_nan, nan = (body.define(f"{opcode} {typed} {a}, {b}") for opcode in ("fcmp uno", "fadd"))
            parts.append(body.define(f"select {vector_type('i1', size)} {has_nan}, {typed} {nan}, {typed} {ordered}"))
        return Operand(pieces.join(body, parts), lanes, body.depth)

    def _cast_half(self, op: ir.Op) -> Operand:
        source = self._operand(op.args[0])
        text, lanes = source.text, source.lanes
        for cast, given, made in _HALF_CASTS[op.opcode]:
            text = self._body.define(f"{cast} {vector_type(given, lanes)} {text} to {vector_type(made, lanes)}")
        return self._hidden(Operand(text, lanes, self._body.depth), op.dtype)

    def _multiply_words(self, op: ir.Op, lanes: int) -> Operand:
        """An intrinsic takes one register."""
        define, words, bits = self._body.define, min(lanes, self._target.vector_bytes // 4), op.detail[0].bits
        given, _, sums = cuts = [Pieces(scalar_type(x.dtype), lanes, words, lanes // words) for x in op.args]
        narrow = vector_type("bfloat" if op.dtype.is_float else f"i{bits}", words * 32 // bits)
        name, register, parts = _WORD_PRODUCTS[op.detail][words], sums.type, []
        vectors = (pieces.cut(self._body, self._spread(arg, lanes)) for pieces, arg in zip(cuts, op.args))
        for *factors, addend in zip(*vectors):
            args = ", ".join(f"{narrow} {define(f'bitcast {given.type} {x} to {narrow}')}" for x in factors)
            if op.detail[0] is S16:
                parts.append(define(f"add {register} {addend}, {define(f'call {register} @llvm.{name}({args})')}"))
            else:
                parts.append(define(f"call {register} @llvm.{name}({register} {addend}, {args})"))
        return Operand(sums.join(self._body, parts), lanes, self._body.depth)
