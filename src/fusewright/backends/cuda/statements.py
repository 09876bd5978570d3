"""Spells out what only a GPU has: threads, barriers, shuffles, atomics, and lanes one after another."""

from __future__ import annotations

from fusewright.backends.cuda.addressing import ThreadAddressing
from fusewright.backends.cuda.halves import Halves
from fusewright.backends.cuda.matrices import Matrices
from fusewright.backends.llvm.addressing import Operand
from fusewright.backends.llvm.statements import SlowPaths, StatementWriter
from fusewright.backends.llvm.text import Body, literal, memory_type, scalar_type
from fusewright.ir.graph.dtypes import F32, PRED, DType
from fusewright.ir.indexing import Index
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.combiners import plain_opcode
from fusewright.ir.kernel.ir import Binding, Buffer, Statement
from fusewright.options import Options
from fusewright.passes.schedule.gpu.lanes import unroll_lanes

_REGISTERS = {Binding.GROUPS: "ctaid", Binding.THREADS: "tid"}
_ATOMICS = {"add": "add", "and": "and", "or": "or", "xor": "xor", "minimum": "min", "maximum": "max"}
_SHIFTS = ("shift_left", "shift_right")
_SCOPE = 'syncscope("device")'

# An atomic f32 add flushes subnormals. Beside a term this large they vanish anyway, and no sum is subnormal.
_SAFE_TO_FLUSH = literal(ir.const(F32, 2.0**-100))


class GpuWriter(StatementWriter):
    _memory: ThreadAddressing

    def __init__(
        self, body: Body, pointers: dict[Buffer, str], slow_paths: SlowPaths, options: Options, capability: int
    ) -> None:
        super().__init__(body, pointers, slow_paths, options.ftz, addressing=ThreadAddressing)
        self._options = options
        self._numbers: dict[Binding, Index] = {}  # of the workgroup, and of the thread in it
        self._halves = Halves(body, lambda value: self._operand(value).text, capability, options.ftz)

    def _define(self, expression: str) -> Operand:
        return Operand(self._body.define(expression), 0, self._body.depth)

    def _op(self, op: ir.Op) -> Operand:
        if converted := self._halves.write(op):
            return self._hidden(Operand(converted, 0, self._body.depth), op.dtype)
        args = [self._operand(arg) for arg in op.args]
        if op.opcode == "exp" and op.dtype is F32:
            return self.inline(library.definition(ir.Op("exp_by_ex2", F32, op.args)).block, args)[0]
        if op.opcode == "pack":
            return self._pack(args)
        if op.opcode == "ex2":
            flushes = ".ftz" if op.detail or self._options.ftz else ""
            return self._define(f"call float @llvm.nvvm.ex2.approx{flushes}.f32(float {args[0].text})")
        if op.opcode == "multiply" and op.dtype.is_float and self._options.contract:
            # No add is marked, so neither LLVM nor the assembler fuses more than the kernel itself says.
            return self._define(f"fmul contract {scalar_type(op.dtype)} {args[0].text}, {args[1].text}")
        if op.opcode in _SHIFTS and op.dtype.bits == 64 and not isinstance(op.args[1], ir.Const):
            return self._long_shift(op, *args)
        return super()._op(op)

    def _pack(self, parts: list[Operand]) -> Operand:
        """As a vector, so that parts which were loaded as one word are never taken apart."""
        element, vector = f"i{32 // len(parts)}", "poison"
        typed = f"<{len(parts)} x {element}>"
        for n, part in enumerate(parts):
            vector = self._body.define(f"insertelement {typed} {vector}, {element} {part.text}, i32 {n}")
        return self._define(f"bitcast {typed} {vector} to i32")

    def _long_shift(self, op: ir.Op, value: Operand, amount: Operand) -> Operand:
        """LLVM would drop a test that the amount is below 64, since PTX clamps it. But PTX sees only its low word."""
        name = "shl.b64" if op.opcode == "shift_left" else "shr.s64" if op.dtype.is_signed else "shr.u64"
        low = self._body.define(f"trunc i64 {amount.text} to i32")
        return self._define(f'call i64 asm "{name} $0, $1, $2;", "=l,l,r"(i64 {value.text}, i32 {low}) memory(none)')

    def _other(self, statement: Statement) -> None:
        match statement:
            case ir.Map(binding=Binding.GROUPS | Binding.THREADS):
                number = self._define(f"call i32 @llvm.nvvm.read.ptx.sreg.{_REGISTERS[statement.binding]}.x()")
                self._memory.define(statement.axes[0], number, 32)
                self._numbers[statement.binding] = statement.axes[0].index
                self.write(statement.body)
            case ir.Barrier():
                self._body.line("call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)")
            case ir.Shuffle():
                self._values[statement] = self._shuffle(statement)
            case ir.MultiplyMatrices() | ir.StoreMatrix():
                Matrices(self._body, self._memory, self._numbers[Binding.THREADS]).write(statement)
            case ir.Accumulate() if statement.combiner.moves:
                self._move(statement)
            case ir.Accumulate():
                self._atomic(statement)
            case _:
                super()._other(statement)

    def _lanes(self, loop: ir.Map) -> None:
        statements, totals = unroll_lanes(loop)
        self.write(statements)
        self._values.update({old: self._operand(new) for old, new in totals.items()})

    def _to_bits(self, text: str, dtype: DType, bits: int) -> str:
        if dtype.is_float:
            text = self._body.define(f"bitcast {scalar_type(dtype)} {text} to i{dtype.bits}")
        return self._body.define(f"zext i{dtype.bits} {text} to i{bits}") if bits > dtype.bits else text

    def _from_bits(self, text: str, dtype: DType, bits: int) -> Operand:
        if bits > dtype.bits:
            text = self._body.define(f"trunc i{bits} {text} to i{dtype.bits}")
        return self._define(f"bitcast i{dtype.bits} {text} to {scalar_type(dtype)}")

    def _shuffle(self, shuffle: ir.Shuffle) -> Operand:
        define, dtype = self._body.define, shuffle.dtype
        bits = max(dtype.bits, 32)

        def exchange(word: str) -> str:
            return define(f"call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 {word}, i32 {shuffle.distance}, i32 31)")

        whole = self._to_bits(self._operand(shuffle.value).text, dtype, bits)
        if bits == 32:
            return self._from_bits(exchange(whole), dtype, bits)
        words = [define(f"trunc i64 {half} to i32") for half in (whole, define(f"lshr i64 {whole}, 32"))]
        low, high = (define(f"zext i32 {exchange(word)} to i64") for word in words)
        return self._from_bits(define(f"or i64 {low}, {define(f'shl i64 {high}, 32')}"), dtype, bits)

    def _move(self, move: ir.Accumulate) -> None:
        source, target = map(self._memory.address, move.buffers, move.indices)
        held, left = memory_type(move.buffers[0].dtype), self._operand(move.values[0]).text
        old = self._body.define(f"atomicrmw xchg ptr {source}, {held} {left} {_SCOPE} monotonic")
        self._body.line(f"store {held} {old}, ptr {target}")

    def _atomic(self, update: ir.Accumulate) -> None:
        body, (buffer,), value = self._body, update.buffers, self._operand(update.values[0])
        pointer, dtype = self._memory.address(buffer, update.indices[0]), buffer.dtype
        opcode = _ATOMICS.get(plain_opcode(update.combiner) or "")

        def native(operation: str) -> None:
            body.define(f"atomicrmw {operation} ptr {pointer}, {memory_type(dtype)} {value.text} {_SCOPE} monotonic")

        if opcode is None or dtype.bits < 32 or (dtype.is_float and opcode != "add"):
            self._compare_and_swap(pointer, value, update.combiner, dtype)
        elif not dtype.is_float:
            native(f"u{opcode}" if opcode in ("min", "max") and not dtype.is_signed else opcode)
        elif dtype is not F32 or self._options.ftz:
            native("fadd")
        else:
            size = body.define(f"call float @llvm.fabs.f32(float {value.text})")
            with body.when(body.define(f"fcmp uge float {size}, {_SAFE_TO_FLUSH}")):
                native("fadd")
            with body.when(body.define(f"fcmp olt float {size}, {_SAFE_TO_FLUSH}"), is_rare=True):
                self._compare_and_swap(pointer, value, update.combiner, dtype)

    def _compare_and_swap(self, pointer: str, value: Operand, combiner: ir.Block, dtype: DType) -> None:
        body, bits = self._body, 8 if dtype is PRED else dtype.bits
        first = body.define(f"load volatile i{bits}, ptr {pointer}")
        entered_from, top, swap, after = body.block, body.name("retry"), body.name("swap"), body.name("after")
        found = body.name()
        with body.scope():
            body.jump(top)
            body.label(top)
            old = body.define(f"phi i{bits} [{first}, %{entered_from}], [{found}, %{swap}]")
            (combined,) = self.inline(combiner, [self._from_bits(old, dtype, bits), value])
            new = self._to_bits(combined.text, dtype, bits)
            body.line(f"br i1 {body.define(f'icmp eq i{bits} {old}, {new}')}, label %{after}, label %{swap}")
            body.label(swap)
            pair = body.define(f"cmpxchg ptr {pointer}, i{bits} {old}, i{bits} {new} {_SCOPE} monotonic monotonic")
            body.line(f"{found} = extractvalue {{i{bits}, i1}} {pair}, 0")
            body.line(f"br i1 {body.define(f'extractvalue {{i{bits}, i1}} {pair}, 1')}, label %{after}, label %{top}")
            body.label(after)
