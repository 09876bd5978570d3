"""Spells out a scheduled kernel's statements. A value is a vector if anything that it is made from is one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from fusewright.backends.llvm.addressing import Addressing, Operand
from fusewright.backends.llvm.operations import may_merge_bits, overload, template
from fusewright.backends.llvm.pieces import Pieces
from fusewright.backends.llvm.symbols import DIGEST, Definition
from fusewright.backends.llvm.text import PROMOTED, Body, literal, memory_type, scalar_type, shuffle_mask, vector_type
from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.analysis import code_size, effects, is_pure, is_straight
from fusewright.ir.kernel.ir import Binding, Block, Buffer, Statement, Value

_INLINE_SLOW_PATH = 32  # one of so few ops runs on a whole vector, and not on each lane by a call


class SlowPaths:
    """The rare functions of the math library that a module calls, each written once."""

    def __init__(self, ftz: bool) -> None:
        self._ftz = ftz
        self.functions: dict[tuple[Block, int], Definition] = {}

    def function(self, opcode: str, block: Block, lanes: int) -> Definition:
        if (block, lanes) not in self.functions:
            body = Body()
            result = self._by_lane(body, opcode, block, lanes) if lanes else self._scalar(body, block)
            made = vector_type(scalar_type(block.results[0].dtype), lanes)
            params = ", ".join(f"{vector_type(scalar_type(p.dtype), lanes)} %a{n}" for n, p in enumerate(block.params))
            body.line(f"ret {made} {result}")
            name = f"rare.{opcode}.{DIGEST}"
            function = body.finish(name, f"{made} @{name}({params}) cold noinline #0")
            # How vectors are passed depends on the features that the caller is compiled with.
            function.is_hot, function.is_private = True, bool(lanes)
            self.functions[block, lanes] = function
        return self.functions[block, lanes]

    def _scalar(self, body: Body, block: Block) -> str:
        done = effects(block.body)
        writer = StatementWriter(body, {buffer: stack_array(body, buffer) for buffer in done.writes}, self, self._ftz)
        return writer.inline(block, [Operand(f"%a{n}") for n in range(len(block.params))])[0].text

    def _by_lane(self, body: Body, opcode: str, block: Block, lanes: int) -> str:
        element = scalar_type(block.results[0].dtype)
        made = vector_type(element, lanes)
        body.jump("lane")
        body.label("lane")
        body.line("%n = phi i32 [0, %entry], [%next, %step]")
        body.line(f"%before = phi {made} [%a1, %entry], [%after, %step]")
        types = [scalar_type(param.dtype) for param in block.params]
        args = [body.define(f"extractelement {vector_type(t, lanes)} %a{n}, i32 %n") for n, t in enumerate(types)]
        body.line(f"br i1 {args[0]}, label %call, label %step")
        body.label("call")
        scalar = body.use(self.function(opcode, block, 0))
        value = body.define(f"call {element} {scalar}({', '.join(map('{} {}'.format, types, args))})")
        body.line(f"%with = insertelement {made} %before, {element} {value}, i32 %n")
        body.jump("step")
        body.label("step")
        body.line(f"%after = phi {made} [%before, %lane], [%with, %call]")
        body.line("%next = add i32 %n, 1")
        body.line(f"br i1 {body.define(f'icmp ult i32 %next, {lanes}')}, label %lane, label %done")
        body.label("done")
        return "%after"


def stack_array(body: Body, buffer: Buffer) -> str:
    align = min(64, max(buffer.dtype.itemsize, 1 << (buffer.byte_size - 1).bit_length()))
    name = body.name(PROMOTED)
    body.scopes[0].lines.append(f"{name} = alloca [{buffer.size} x {memory_type(buffer.dtype)}], align {align}")
    return name


def _may_keep_old(store: ir.Store) -> bool:
    """LLVM would make it a masked store, which takes AMD's processors ten times as long as a blend and a store."""
    value = store.value
    choices = value.args if isinstance(value, ir.Op) and value.opcode == "select" and value.dtype.bits >= 32 else ()
    return any(isinstance(x, ir.Load) and x.buffer is store.buffer for x in choices)


class StatementWriter:
    """A `Map` of tasks reads `%task`. `poll` is written at the end of each trip of a loop that may never end."""

    def __init__(
        self,
        body: Body,
        pointers: dict[Buffer, str],
        slow_paths: SlowPaths,
        ftz: bool,
        poll: Callable[[ir.While], None] | None = None,
        addressing: type[Addressing] = Addressing,
    ) -> None:
        self._body = body
        self._memory = addressing(body, pointers)
        self._slow_paths = slow_paths
        self._ftz = ftz
        self._poll = poll
        self._values: dict[Value, Operand] = {}

    def define(self, var: Var, operand: Operand) -> None:
        self._memory.define(var, operand)

    def write(self, statements: Iterable[Statement]) -> None:
        waiting: dict[Buffer, list[ir.Store]] = {}  # for the stores that will fill the gaps between their lanes
        for statement in statements:
            if isinstance(statement, ir.Op):
                self._values[statement] = self._op(statement)
            elif isinstance(statement, ir.Load):
                if statement.buffer in waiting:
                    self._store(waiting.pop(statement.buffer))
                self._values[statement] = self._load(statement)
            elif isinstance(statement, ir.Store):
                earlier = waiting.pop(statement.buffer, [])
                if earlier and statement.index != earlier[-1].index + 1:
                    self._store(earlier)
                    earlier = []
                if len(earlier) + 1 < self._memory.interleaving(statement.index):
                    waiting[statement.buffer] = [*earlier, statement]
                else:
                    self._store([*earlier, statement])
            else:
                while waiting and not is_pure(statement):
                    self._store(waiting.popitem()[1])
                self._other(statement)
        for stores in waiting.values():
            self._store(stores)

    def _load(self, load: ir.Load) -> Operand:
        return self._memory.load(load.buffer, load.index, load.guarded)

    def _store(self, stores: Sequence[ir.Store]) -> None:
        """Each is one place further on than the last."""
        values = [self._operand(store.value) for store in stores]
        if len(stores) > 1 and len(stores) == self._memory.interleaving(stores[0].index):
            self._memory.store_interleaved(stores[0].buffer, stores[0].index, values)
            return
        for store, value in zip(stores, values):
            if value.lanes and _may_keep_old(store):
                value = Operand(
                    self._memory.fence(value.text, store.value.dtype, value.lanes), value.lanes, value.depth
                )
            self._memory.store(store.buffer, store.index, value)

    def inline(self, block: Block, args: Sequence[Operand]) -> list[Operand]:
        outer, self._values = self._values, dict(zip(block.params, args))
        self.write(block.body)
        results = [self._operand(result) for result in block.results]
        self._values = outer
        return results

    def _operand(self, value: Value) -> Operand:
        known = self._values.get(value)
        if known is None:
            assert isinstance(value, ir.Const), "a value is used where it is not defined"
            known = self._values[value] = self._hidden(Operand(literal(value)), value.dtype)
        return known

    def _hidden(self, operand: Operand, dtype: DType) -> Operand:
        """For a float that LLVM may know. It folds as if subnormals were kept, so with `ftz` it must know none."""
        if not (self._ftz and dtype.is_float):
            return operand
        typed = vector_type(scalar_type(dtype), operand.lanes)
        fence = f"call {typed} @llvm.arithmetic.fence.{overload(dtype, operand.lanes)}({typed} {operand.text})"
        return Operand(self._body.once(fence, operand.depth), operand.lanes, operand.depth)

    def _spread(self, value: Value, lanes: int) -> str:
        return self._memory.splat(self._operand(value), scalar_type(value.dtype), lanes)

    def _op(self, op: ir.Op) -> Operand:
        args, lanes, known = [], 0, self._values
        for value in op.args:
            args.append(arg := known.get(value) or self._operand(value))
            if arg.lanes > lanes:
                lanes = arg.lanes
        if op.opcode not in ir.CORE_OPS:
            definition = library.definition(op)
            return (
                self._rarely(op, definition.block, lanes) if definition.rare else self.inline(definition.block, args)[0]
            )
        texts = []
        for arg, value in zip(args, op.args):
            texts.append(arg.text if arg.lanes == lanes else self._memory.splat(arg, scalar_type(value.dtype), lanes))
        spelling = template(op.opcode, op.dtype, op.args[0].dtype, len(args), lanes)
        text = self._body.once(spelling.format(*texts), self._body.depth)  # library functions may have parts in common
        made = Operand(
            self._memory.fence(text, op.dtype, lanes) if lanes and may_merge_bits(op) else text, lanes, self._body.depth
        )
        return self._hidden(made, op.dtype) if op.opcode in ("convert", "bitcast") else made

    def _rarely(self, op: ir.Op, block: Block, lanes: int) -> Operand:
        body, made = self._body, vector_type(scalar_type(op.dtype), lanes)
        args = [self._spread(arg, lanes) for arg in op.args]
        wanted = (
            body.define(f"call i1 @llvm.vector.reduce.or.v{lanes}i1(<{lanes} x i1> {args[0]})") if lanes else args[0]
        )
        skipped_from = body.block
        with body.when(wanted, is_rare=True):
            if is_straight(block.body) and code_size(block.body) <= _INLINE_SLOW_PATH:
                (result,) = self.inline(block, [Operand(text, lanes, body.depth) for text in args])
                value = body.define(template("select", op.dtype, PRED, 3, lanes).format(args[0], result.text, args[1]))
            else:
                types = (vector_type(scalar_type(arg.dtype), lanes) for arg in op.args)
                function = body.use(self._slow_paths.function(op.opcode, block, lanes))
                value = body.define(f"call {made} {function}({', '.join(map('{} {}'.format, types, args))})")
            called_in = body.block
        return Operand(
            body.define(f"phi {made} [{args[1]}, %{skipped_from}], [{value}, %{called_in}]"), lanes, body.depth
        )

    def _other(self, statement: Statement) -> None:
        memory = self._memory
        match statement:
            case ir.IndexValue():
                bits = memory.bits_for(statement.index)
                self._values[statement] = memory.resize(memory.index(statement.index, bits), bits, statement.dtype.bits)
            case ir.Within():
                self._values[statement] = memory.below(statement.index, statement.extent)
            case ir.Bind():
                memory.define(statement.var, self._operand(statement.value), statement.value.dtype.bits)
            case ir.Prefetch():
                memory.prefetch(statement.buffer, statement.index)
            case ir.Pick():
                whole = vector_type(scalar_type(statement.dtype), memory.lanes)
                first, second = (self._spread(arg, memory.lanes) for arg in statement.args)
                text = f"shufflevector {whole} {first}, {whole} {second}, {shuffle_mask(statement.lanes)}"
                self._values[statement] = Operand(self._body.define(text), memory.lanes, self._body.depth)
            case ir.Map(binding=Binding.TASKS):
                memory.define(statement.axes[0], Operand("%task"))
                self.write(statement.body)
            case ir.Map(binding=Binding.LANES):
                self._lanes(statement)
            case ir.For():
                self._for(statement)
            case ir.While():
                self._while(statement)
            case ir.If():
                with self._body.when(self._operand(statement.condition).text):
                    self.write(statement.body)
            case _:
                raise AssertionError(f"a schedule left a {type(statement).__name__} behind")

    def _lanes(self, loop: ir.Map) -> None:
        memory, (lane,) = self._memory, loop.axes
        if lane.extent > 1:
            memory.lane, memory.lanes = lane, 1 << (lane.extent - 1).bit_length()
        self.write(loop.body)
        for reduction in loop.reductions:
            parts = [Operand(self._spread(value, memory.lanes), memory.lanes) for value in reduction.values]
            parts = self._across_lanes(reduction, parts, lane.extent) if memory.lanes else parts
            inits = [self._operand(init) for init in reduction.inits]
            self._values.update(zip(reduction.results, self.inline(reduction.combiner, [*inits, *parts])))
        memory.lane, memory.lanes = None, 0

    def _across_lanes(self, reduction: ir.Reduction, vectors: list[Operand], count: int) -> list[Operand]:
        """Fold the upper half of the lanes onto the lower until one is left. A lane with no partner stays as it is."""
        body, lanes = self._body, vectors[0].lanes
        elements = [scalar_type(value.dtype) for value in reduction.values]

        def shuffle(lanes: int, first: list[Operand], second: list[Operand], picked: Sequence[int]) -> list[Operand]:
            types = [vector_type(element, lanes) for element in elements]
            texts = [
                f"shufflevector {t} {a.text}, {t} {b.text}, {shuffle_mask(picked)}"
                for t, a, b in zip(types, first, second)
            ]
            return [Operand(body.define(text), len(picked), body.depth) for text in texts]

        while lanes > 2:
            half = lanes // 2
            lower, upper = (shuffle(lanes, vectors, vectors, range(start, start + half)) for start in (0, half))
            vectors = self.inline(reduction.combiner, [*lower, *upper])
            if count < lanes:
                vectors = shuffle(half, vectors, lower, [n if n + half < count else n + half for n in range(half)])
            lanes = count = half
        pairs = [(element, vector.text, n) for n in (0, 1) for element, vector in zip(elements, vectors)]
        scalars = [body.define(f"extractelement <2 x {element}> {text}, i64 {n}") for element, text, n in pairs]
        return self.inline(reduction.combiner, [Operand(text, 0, body.depth) for text in scalars])

    def _for(self, loop: ir.For) -> None:
        body, lanes = self._body, self._memory.lanes
        count = str(loop.axis.extent)
        bits = self._memory.counter_bits(loop)
        if loop.limit:
            limit = self._memory.index(loop.limit, bits).text
            least = f"call i{bits} @llvm.smin.i{bits}(i{bits} {limit}, i{bits} {count})"
            count = body.define(least) if loop.limit.hi > loop.axis.extent else limit
        carried = {carry: self._carried(carry.init.dtype) for carry in loop.carries}
        inits = [pieces.cut(body, self._spread(carry.init, lanes)) for carry, pieces in carried.items()]
        entered_from, top, after = body.block, body.name("loop"), body.name("after")
        counter, currents = body.name(), [[body.name() for _ in init] for init in inits]
        with body.scope() as scope:
            body.jump(top)
            body.label(top)
            self._memory.define(loop.axis, Operand(counter, 0, body.depth), bits)
            for (carry, pieces), names in zip(carried.items(), currents):
                self._values[carry.current] = Operand(pieces.join(body, names), lanes, body.depth)
            self.write(loop.body)
            nexts = [pieces.cut(body, self._spread(carry.next, lanes)) for carry, pieces in carried.items()]
            following = self._following(loop, counter, bits)
            body.line(f"br i1 {body.define(f'icmp slt i{bits} {following}, {count}')}, label %{top}, label %{after}")
            types = [f"i{bits}", *(pieces.type for pieces in carried.values())]
            scope.lines[2:2] = [
                f"{name} = phi {typed} [{first}, %{entered_from}], [{then}, %{body.block}]"
                for typed, *parts in zip(types, [[counter], *currents], [["0"], *inits], [[following], *nexts])
                for name, first, then in zip(*parts)
            ]
            body.label(after)
        for (carry, pieces), lasts in zip(carried.items(), nexts):
            self._values[carry.result] = Operand(pieces.join(body, lasts), lanes, body.depth)

    def _carried(self, dtype: DType) -> Pieces:
        """How a loop holds a value from one trip to the next."""
        return Pieces(scalar_type(dtype), self._memory.lanes, self._memory.lanes, 1)

    def _following(self, loop: ir.For, counter: str, bits: int) -> str:
        return self._body.define(f"add nuw nsw i{bits} {counter}, 1")

    def _while(self, loop: ir.While) -> None:
        body = self._body
        top, inside, after = body.name("test"), body.name("trip"), body.name("after")
        with body.scope():
            body.jump(top)
            body.label(top)
            self.write(loop.test)
            goes_on = self._memory.in_any_lane(self._operand(loop.condition))
            body.line(f"br i1 {goes_on}, label %{inside}, label %{after}")
            body.label(inside)
            self.write(loop.body)
            if loop.may_not_end and self._poll:
                self._poll(loop)
            body.jump(top)
            body.label(after)
