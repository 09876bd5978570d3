"""Spells out a scheduled kernel's statements."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright.backends.vulkan.spirv.atomics import Atomic, move
from fusewright.backends.vulkan.spirv.code import Code, named
from fusewright.backends.vulkan.spirv.floats import Floats
from fusewright.backends.vulkan.spirv.indices import Indices, type_for
from fusewright.backends.vulkan.spirv.integers import from_halves, halves, integer_op, multiply_high, resize
from fusewright.backends.vulkan.spirv.matrices import Matrices
from fusewright.backends.vulkan.spirv.memory import Memory
from fusewright.backends.vulkan.spirv.parameters import Parameters
from fusewright.backends.vulkan.spirv.vectors import Access, find_vectors
from fusewright.ir.graph.dtypes import F16, F64, PRED, S32, S64, U32
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.ir import Binding, Block, Statement, Value
from fusewright.options import Options
from fusewright.passes.schedule.gpu.lanes import unroll_lanes
from fusewright.spirv.module import Id

_BITWISE = ("and", "or", "xor", "not")
_ESTIMATES = ("rough_reciprocal", "rough_rsqrt")
_NARROW_CONVERSIONS = ("widen", "narrow", "round_to")


class KernelContext:
    """What the functions of one kernel have in common."""

    def __init__(self, code: Code, kernel: ir.Kernel, options: Options) -> None:
        self.code, self.options = code, options
        self.parameters = Parameters(code, kernel.params)
        self.floats = Floats(code, self.parameters, options)
        self._slow_paths: dict[Block, Id] = {}

    def slow_path(self, block: Block) -> Id:
        """A rare function of the math library, written once."""
        if block not in self._slow_paths:

            def write(args: list[Id]) -> Id:
                return StatementWriter(self, block.body).call(block, args)

            dtypes = [param.dtype for param in block.params]
            self._slow_paths[block] = self.code.function(block.results[0].dtype, dtypes, write)
        return self._slow_paths[block]


class StatementWriter:
    """For the statements of one function."""

    def __init__(self, context: KernelContext, body: list[Statement]) -> None:
        self._context, self._code, self._floats = context, context.code, context.floats
        self.indices = Indices(self._code)
        self._memory = Memory(self._code, context.parameters, self.indices, body)
        self._matrices = Matrices(self._code, self._memory)
        self._values: dict[Value, Id] = {}
        self._contracts = context.options.contract

    def write(self, statements: Sequence[Statement]) -> None:
        vectors = find_vectors(statements, self._context.parameters.positions)
        seen: dict[Access, int] = {}
        for statement in statements:
            if isinstance(statement, ir.Op):
                self._values[statement] = self._op(statement)
            elif parts := vectors.get(statement):
                seen[parts[0]] = count = seen.get(parts[0], 0) + 1
                if count == (1 if isinstance(statement, ir.Load) else len(parts)):
                    self._vector(parts)
            else:
                self._other(statement)

    def call(self, definition: Block, args: Sequence[Id]) -> Id:
        """A function of the math library, every rounding of which is meant."""
        contracts, self._contracts = self._contracts, False
        (result,) = self._inline(definition, args)
        self._contracts = contracts
        return result

    def _inline(self, block: Block, args: Sequence[Id]) -> list[Id]:
        outer, self._values = self._values, dict(zip(block.params, args))
        self.write(block.body)
        made = [self._operand(result) for result in block.results]
        self._values = outer
        return made

    def _operand(self, value: Value) -> Id:
        if not isinstance(value, ir.Const):
            return self._values[value]
        return self._floats.constant(value) if value.dtype.is_float else self._code.constant(value.dtype, value.number)

    def _op(self, op: ir.Op) -> Id:
        code, opcode, source = self._code, op.opcode, op.args[0].dtype
        args = [self._operand(arg) for arg in op.args]
        if opcode in ("divide", "sqrt") and source.is_float and not code.features.exact_division:
            return self._library(ir.Op(f"refined_{opcode}", source, op.args, code.features.fused_multiply_add), args)
        if opcode == "fma":  # Vulkan's own may round twice
            return self._library(ir.Op("emulated_fma", source, op.args), args)
        if opcode == "multiply_high" and source.bits == 32:
            return multiply_high(code, source, args)
        is_half = opcode in _NARROW_CONVERSIONS and op.detail is F16 and source is not F64  # which may round twice
        if is_half and code.features.converts_f16(self._context.options.ftz):
            return self._floats.convert_half(opcode, *args)
        if opcode not in ir.CORE_OPS and opcode not in _ESTIMATES:
            return self._library(op, args)
        if opcode == "select":
            return code.pure("OpSelect", code.type(op.dtype), *args)
        if opcode in ("convert", "bitcast"):
            if not (source.is_float or op.dtype.is_float):
                return resize(code, args[0], source, op.dtype)
            if opcode == "convert":
                return self._floats.convert(args[0], source, op.dtype)
            return self._floats.bitcast(args[0], op.dtype)
        if source.is_float:
            return self._floats.op(op, args, self._contracts)
        value = integer_op(code, opcode, op.dtype, source, args)
        return self._context.parameters.hide(value, source) if opcode in _BITWISE and source is not PRED else value

    def _library(self, op: ir.Op, args: list[Id]) -> Id:
        code, definition = self._code, library.definition(op)
        if not definition.rare:
            return self.call(definition.block, args)
        made, function = code.type(op.dtype), self._context.slow_path(definition.block)
        return code.value_when(args[0], made, lambda: code.make("OpFunctionCall", made, function, *args), args[1])

    def _vector(self, parts: list[Access]) -> None:
        buffer, index = parts[0].buffer, parts[0].index
        if loads := [part for part in parts if isinstance(part, ir.Load)]:
            self._values.update(zip(loads, self._memory.load_vector(buffer, index, len(loads))))
        else:
            values = [self._operand(part.value) for part in parts if isinstance(part, ir.Store)]
            self._memory.store_vector(buffer, index, values)

    def _other(self, statement: Statement) -> None:
        indices, memory = self.indices, self._memory
        match statement:
            case ir.Load(buffer=buffer, index=index):
                index = indices.guarded(index, buffer.size) if statement.guarded else index
                self._values[statement] = memory.load(buffer, index)
            case ir.Store():
                memory.store(statement.buffer, statement.index, self._operand(statement.value))
            case ir.IndexValue():
                self._values[statement] = indices.value(statement.index, statement.dtype)
            case ir.Within():
                self._values[statement] = indices.below(statement.index, statement.extent)
            case ir.Bind():
                indices.define(statement.var, self._operand(statement.value), statement.value.dtype)
            case ir.Map(binding=Binding.GROUPS | Binding.THREADS):
                self.write(statement.body)
            case ir.Map(binding=Binding.LANES):
                statements, totals = unroll_lanes(statement)
                self.write(statements)
                self._values.update({old: self._operand(new) for old, new in totals.items()})
            case ir.For():
                self._for(statement)
            case ir.While():
                self._while(statement)
            case ir.If():
                with self._code.when(self._operand(statement.condition)):
                    self.write(statement.body)
            case ir.Barrier():
                memory.barrier()
            case ir.Shuffle():
                self._values[statement] = self._shuffle(statement)
            case ir.MultiplyMatrices():
                self._matrices.multiply(statement)
            case ir.StoreMatrix():
                self._matrices.store(statement)
            case ir.Accumulate() if statement.combiner.moves:
                move(self._code, memory, statement, self._operand(statement.values[0]))
            case ir.Accumulate(combiner=combiner):
                value = self._operand(statement.values[0])
                Atomic(self._code, memory, statement, lambda old: self._inline(combiner, [old, value])[0]).write(value)
            case _:
                raise AssertionError(f"a schedule left a {type(statement).__name__} behind")

    def _for(self, loop: ir.For) -> None:
        code = self._code
        bounds = [loop.axis.index + 1, *([loop.limit] if loop.limit else [])]
        dtype = S32 if all(type_for(bound) is S32 for bound in bounds) else S64
        counter, count = code.type(dtype), code.constant(dtype, loop.axis.extent)
        if loop.limit:
            count = code.glsl("SMin", counter, count, self.indices.value(loop.limit, dtype))

        def trip(state: list[Id]) -> tuple[list[Id], Id]:
            self.indices.define(loop.axis, state[0], dtype)
            self._values.update(zip((carry.current for carry in loop.carries), state[1:]))
            self.write(loop.body)
            following = code.pure("OpIAdd", counter, state[0], code.constant(dtype, 1))
            nexts = [self._operand(carry.next) for carry in loop.carries]
            return [following, *nexts], code.pure("OpSLessThan", code.type(PRED), following, count)

        types = [counter, *(code.type(carry.init.dtype) for carry in loop.carries)]
        _, *finals = code.repeat(types, [code.constant(dtype, 0), *(self._operand(c.init) for c in loop.carries)], trip)
        self._values.update(zip((carry.result for carry in loop.carries), finals))

    def _while(self, loop: ir.While) -> None:
        def trip(state: list[Id]) -> tuple[list[Id], Id]:
            self.write(loop.test)
            condition = self._operand(loop.condition)
            with self._code.when(condition):
                self.write(loop.body)
            return state, condition

        self._code.repeat([], [], trip)

    def _shuffle(self, shuffle: ir.Shuffle) -> Id:
        code, dtype, value = self._code, shuffle.dtype, self._operand(shuffle.value)
        code.enable("GroupNonUniformShuffle")

        def exchange(type: Id, word: Id) -> Id:
            subgroup = code.word(named("Scope", "Subgroup"))
            return code.make("OpGroupNonUniformShuffleXor", type, subgroup, word, code.word(shuffle.distance))

        if dtype.bits == 64:
            return from_halves(code, [exchange(code.type(U32), half) for half in halves(code, value)], dtype)
        held = U32 if dtype is PRED else dtype
        return self._memory.from_bits(exchange(code.type(held), self._memory.to_bits(value, dtype, held)), held, dtype)
