"""Writes statements. Equal values are shared, invariants leave their loops, and stores are forwarded to loads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.indexing import Index, Var, constant
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.folding import FOLDS
from fusewright.ir.kernel.ir import Binding, Block, Buffer, Const, Statement, Value

_HOISTED_FROM = Binding.FREE, Binding.LANES


class _Scope:
    """The statements of one open body. A loop joins its parent only when it closes, so hoisting is appending."""

    __slots__ = ("floor", "keys", "memory_floor", "statements", "stored")

    def __init__(self, statements: list[Statement], floor: int, memory_floor: int) -> None:
        self.statements = statements
        self.floor = floor  # nothing inside moves to a scope shallower than this
        self.memory_floor = memory_floor  # and no load moves, or is shared, above this one
        self.keys: list[Any] = []
        self.stored: set[Buffer] = set()


class Builder:
    def __init__(self) -> None:
        self.body: list[Statement] = []
        self._scopes = [_Scope(self.body, 0, 0)]
        self._depths: dict[Value | Var, int] = {}  # what is missing comes from outside, at depth 0
        self._shared: dict[Any, Any] = {}
        self._memory: dict[Buffer, dict[Index, tuple[Value, int, _Scope]]] = {}

    def op(self, opcode: str, dtype: DType, *args: Value, detail: Any = None) -> Value:
        return self.apply(opcode, dtype, args, detail)

    def apply(self, opcode: str, dtype: DType, args: tuple[Value, ...], detail: Any) -> Value:
        key = (opcode, dtype, args, detail)
        known: Value | None = self._shared.get(key)
        if known is None and (fold := FOLDS.get(opcode)):
            known = fold(self.op, opcode, dtype, args, detail)
        if known is None:
            known = ir.Op(opcode, dtype, args, detail)
            self._place(known, known, key, args)
        return known

    def index_value(self, index: Index, dtype: DType) -> Value:
        if not index.terms:
            return ir.const(dtype, index.const)
        return self._from_index((index, dtype), ir.IndexValue(dtype, index))

    def within(self, index: Index, extent: int) -> Value:
        if index.hi < 0 or index.lo >= extent or extent <= 0:
            return ir.const(PRED, False)
        if index.lo >= 0 and index.hi < extent:
            return ir.const(PRED, True)
        return self._from_index((index, extent), ir.Within(index, extent))

    def bind(self, value: Value, lo: int, hi: int) -> Index:
        """An index for an integer that lies in [lo, hi] wherever the index is used."""
        if isinstance(value, Const):
            return constant(min(max(value.number, lo), hi))
        if lo == hi:
            return constant(lo)
        key = (value, lo, hi)
        var: Var | None = self._shared.get(key)
        if var is None:
            var = Var(lo, hi)
            self._place(ir.Bind(var, value), var, key, [value])
        return var.index

    def load(self, buffer: Buffer, index: Index, guarded: bool = False) -> Value:
        if guarded and (index.hi < 0 or index.lo >= buffer.size):
            return ir.const(buffer.dtype, 0)
        scopes = self._scopes
        floor = scopes[-1].memory_floor
        contents = self._memory.setdefault(buffer, {})
        if found := contents.get(index):
            value, depth, scope = found
            if floor <= depth < len(scopes) and scopes[depth] is scope:
                return value
        depth = len(scopes) - 1
        while depth > floor and buffer not in scopes[depth].stored and depth not in map(self._depths.get, index.vars):
            depth -= 1
        load = ir.Load(buffer, index, guarded and (index.lo < 0 or index.hi >= buffer.size))
        self._depths[load] = depth
        scopes[depth].statements.append(load)
        contents[index] = (load, depth, scopes[depth])
        return load

    def store(self, buffer: Buffer, index: Index, value: Value) -> None:
        self._scopes[-1].statements.append(ir.Store(buffer, index, value))
        contents = self._memory.get(buffer, {})
        self._overwrite(buffer)
        for other in [other for other in contents if other.terms != index.terms] if contents else ():
            del contents[other]
        contents[index] = value, len(self._scopes) - 1, self._scopes[-1]
        self._memory[buffer] = contents

    def accumulate(
        self, buffers: Sequence[Buffer], indices: Sequence[Index], values: Sequence[Value], combiner: Block
    ) -> None:
        self._scopes[-1].statements.append(ir.Accumulate(tuple(buffers), tuple(indices), tuple(values), combiner))
        for buffer in buffers:
            self._overwrite(buffer)

    def sort(self, buffers: Sequence[Buffer], comparator: Block, keep: int) -> None:
        self._scopes[-1].statements.append(ir.Sort(tuple(buffers), comparator, keep))
        for buffer in buffers:
            self._overwrite(buffer)

    def call(self, routine: ir.Routine, trips: int, stretches: Iterable[ir.Stretch], numbers: Iterable[Index]) -> None:
        self._scopes[-1].statements.append(call := ir.Call(routine, trips, tuple(stretches), tuple(numbers)))
        for stretch in call.among(routine.writes):
            self._overwrite(stretch.buffer)

    def shuffle(self, value: Value, distance: int) -> Value:
        shuffled = ir.Shuffle(value, distance)
        self._close(shuffled, [shuffled])
        return shuffled

    def pick(self, first: Value, second: Value, lanes: tuple[int, ...]) -> Value:
        picked = ir.Pick((first, second), lanes)
        self._close(picked, [picked])
        return picked

    def prefetch(self, buffer: Buffer, index: Index) -> None:
        self._scopes[-1].statements.append(ir.Prefetch(buffer, index))

    def on_matrices(self, statement: ir.OfMatrices) -> None:
        self._scopes[-1].statements.append(statement)
        self._overwrite(statement.words)

    def barrier(self) -> None:
        """Any loop around it has to be `through_memory`."""
        self._scopes[-1].statements.append(ir.Barrier())
        self._memory.clear()

    @contextmanager
    def map(self, axes: Sequence[Var], binding: Binding = Binding.FREE) -> Iterator[ir.Map]:
        loop = ir.Map(tuple(axes), binding=binding)
        self._enter(loop.body, axes, fence=binding not in _HOISTED_FROM)
        yield loop
        self._leave()
        self._close(loop, [result for reduction in loop.reductions for result in reduction.results])

    @staticmethod
    def reduce(loop: ir.Map, inits: Sequence[Value], values: Sequence[Value], combiner: Block) -> tuple[Value, ...]:
        """Give an open `Map` a reduction, whose results exist once it has closed."""
        results = tuple(Value(init.dtype) for init in inits)
        loop.reductions.append(ir.Reduction(tuple(inits), tuple(values), combiner, results))
        return results

    @contextmanager
    def loop(
        self,
        axis: Var,
        inits: Sequence[Value] = (),
        limit: Index | None = None,
        through_memory: bool = False,
        usual_trips: int | None = None,
    ) -> Iterator[ir.For]:
        """A `For`. The body sets each carry's `next`."""
        if limit is not None and limit.lo >= axis.extent:
            limit = None
        loop = ir.For(axis, limit, through_memory, usual_trips=usual_trips)
        loop.carries = [ir.Carry(init, Value(init.dtype), init, Value(init.dtype)) for init in inits]
        self._enter(loop.body, [axis, *(carry.current for carry in loop.carries)], through_memory=through_memory)
        yield loop
        self._leave()
        self._close(loop, [carry.result for carry in loop.carries])

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        branch = ir.If(condition, [])
        self._enter(branch.body, fence=True)
        yield
        self._leave()
        self._close(branch)

    @contextmanager
    def repeat_while(
        self, test: Callable[[], Value], may_not_end: bool = False, trips: int = ir.ASSUMED_TRIPS
    ) -> Iterator[None]:
        """A `While`. The body may use what `test` has computed."""
        statements: list[Statement] = []
        self._enter(statements, through_memory=True)
        condition = test()
        tested = len(statements)
        yield
        self._leave()
        self._close(ir.While(statements[:tested], condition, statements[tested:], may_not_end, trips))

    def is_visible(self, value: Value) -> bool:
        """False once the loop in which this builder defined the value has closed."""
        return self._depths.get(value, 0) >= 0

    def _from_index(self, key: Any, value: ir.IndexValue | ir.Within) -> Value:
        known: Value | None = self._shared.get(key)
        if known is not None:
            return known
        self._place(value, value, key, value.index.vars)
        return value

    def _place(self, statement: Statement, defined: Value | Var, key: Any, used: Iterable[Value | Var]) -> None:
        depths, depth = self._depths, self._scopes[-1].floor
        for each in used:
            if each in depths and depths[each] > depth:
                depth = depths[each]
        scope = self._scopes[depth]
        scope.statements.append(statement)
        scope.keys.append(key)
        self._shared[key] = defined
        depths[defined] = depth

    def _overwrite(self, buffer: Buffer) -> None:
        self._memory.pop(buffer, None)
        for scope in self._scopes:
            scope.stored.add(buffer)

    def _enter(
        self,
        statements: list[Statement],
        defined: Sequence[Value | Var] = (),
        fence: bool = False,
        through_memory: bool = False,
    ) -> None:
        outer, depth = self._scopes[-1], len(self._scopes)
        scope = _Scope(
            statements, depth if fence else outer.floor, depth if fence or through_memory else outer.memory_floor
        )
        self._scopes.append(scope)
        for each in defined:
            self._depths[each] = depth

    def _leave(self) -> None:
        scope, depths = self._scopes.pop(), self._depths
        for key in scope.keys:
            del self._shared[key]
        for statement in scope.statements:
            if isinstance(statement, Value):
                depths[statement] = -1

    def _close(self, statement: Statement, results: Sequence[Value] = ()) -> None:
        self._scopes[-1].statements.append(statement)
        for result in results:
            self._depths[result] = len(self._scopes) - 1


def build_block(dtypes: Sequence[DType], write: Callable[[Builder, tuple[Value, ...]], Sequence[Value]]) -> Block:
    builder = Builder()
    params = tuple(Value(dtype) for dtype in dtypes)
    results = tuple(write(builder, params))
    return Block(params, builder.body, results)
