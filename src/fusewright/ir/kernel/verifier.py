"""Checks that a kernel is well formed: what it uses is in scope, its types agree, and its tasks keep apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fusewright.errors import Malformed
from fusewright.ir.graph.dtypes import PRED, DType
from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.analysis import effects, overwritten_by_all, results, uses
from fusewright.ir.kernel.ir import Block, Kernel, Statement, Value

_COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})


def verify_kernel(kernel: Kernel) -> None:
    _require(len(set(kernel.params)) == len(kernel.params), "a parameter is listed twice")
    done = effects(kernel.body)
    known = {*kernel.params, *done.writes}
    for buffer in done.loads:
        _require(buffer in known, f"it reads {buffer}, which is no parameter and is never written")
    _Scope().check(kernel.body, (), ())
    for loop in kernel.body:
        if isinstance(loop, ir.Map) and loop.binding is ir.Binding.TASKS:
            for buffer in overwritten_by_all(loop):
                _require(buffer not in kernel.params, f"all its tasks store to the same places in {buffer}")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise Malformed(fault)


def _dtypes(values: Iterable[Value | ir.Buffer]) -> list[DType]:
    return [value.dtype for value in values]


class _Scope:
    def __init__(self) -> None:
        self._visible: set[Value | Var] = set()

    def check(self, body: Sequence[Statement], given: Iterable[Value | Var], wanted: Iterable[Value | Var]) -> None:
        """`given` are defined before the body, and `wanted` are used after it."""
        defined = list(given)
        self._define(defined)
        for statement in body:
            self._statement(statement)
            self._define(results(statement))
            defined += results(statement)
        self._use(wanted, "a loop or a block")
        self._visible.difference_update(defined)

    def _define(self, values: Iterable[Value | Var]) -> None:
        for value in values:
            _require(value not in self._visible, "a value is defined twice")
            self._visible.add(value)

    def _use(self, values: Iterable[Value | Var], user: str) -> None:
        for value in values:
            if value not in self._visible and not isinstance(value, ir.Const):
                raise Malformed(
                    f"{user} uses {'an axis' if isinstance(value, Var) else 'a value'} that is not in scope"
                )

    def _statement(self, statement: Statement) -> None:
        match statement:
            case ir.Map():
                self._map(statement)
            case ir.For():
                carries = statement.carries
                self._use([*(c.init for c in carries), *(statement.limit.vars if statement.limit else ())], "a for")
                self.check(statement.body, [statement.axis, *(c.current for c in carries)], [c.next for c in carries])
                for c in carries:
                    _require(len({*_dtypes([c.init, c.current, c.next, c.result])}) == 1, "a carry changes its type")
            case ir.While():
                _require(statement.condition.dtype is PRED, "the condition of a while is no pred")
                self.check([*statement.test, ir.If(statement.condition, statement.body)], (), ())
            case _:
                self._use(uses(statement), getattr(statement, "opcode", type(statement).__name__.lower()))
                self._plain(statement)

    def _map(self, loop: ir.Map) -> None:
        _require(loop.binding is ir.Binding.FREE or len(loop.axes) == 1, "a bound map has several axes")
        self._use([init for reduction in loop.reductions for init in reduction.inits], "a reduction")
        self.check(loop.body, loop.axes, [value for reduction in loop.reductions for value in reduction.values])
        for reduction in loop.reductions:
            dtypes = _dtypes(reduction.inits)
            _require(dtypes == _dtypes(reduction.results), "a reduction changes its type")
            _check_block(reduction.combiner, dtypes + _dtypes(reduction.values), dtypes)

    def _plain(self, statement: Statement) -> None:
        match statement:
            case ir.Op():
                _check_op(statement)
            case ir.Store():
                dtype, buffer = statement.value.dtype, statement.buffer
                _require(dtype is buffer.dtype, f"a value of {dtype} is stored in {buffer}")
            case ir.Bind():
                _require(statement.value.dtype.is_integer, "a variable is bound to what is no integer")
            case ir.If():
                _require(statement.condition.dtype is PRED, "the condition of an if is no pred")
                self.check(statement.body, (), ())
            case ir.Accumulate():
                dtypes = _dtypes(statement.buffers)
                _check_block(statement.combiner, dtypes + _dtypes(statement.values), dtypes)
            case ir.Call(routine):
                given = _dtypes(stretch.buffer for stretch in statement.stretches), len(statement.numbers)
                _require(given == (_dtypes(routine.params), len(routine.numbers)), "a call has the wrong arguments")
                _Scope().check(routine.body, [routine.trip, *routine.numbers], ())
            case ir.Sort():
                _require(len({buffer.size for buffer in statement.buffers}) == 1, "a sort's buffers differ in size")
                _check_block(statement.comparator, _dtypes(statement.buffers) * 2, [PRED])


def _check_block(block: Block, takes: list[DType], gives: list[DType]) -> None:
    _require((_dtypes(block.params), _dtypes(block.results)) == (takes, gives), "a block has the wrong types")
    _Scope().check(block.body, block.params, block.results)


def _check_op(op: ir.Op) -> None:
    given = _dtypes(op.args)
    if op.opcode not in ir.CORE_OPS:
        _require(op.opcode in library.functions(), f"there is no op '{op.opcode}'")
        agrees = library.definition(op).block.results[0].dtype is op.dtype
    elif op.opcode in ("convert", "bitcast"):
        agrees = len(given) == 1 and (
            op.dtype is not PRED if op.opcode == "convert" else given[0].bits == op.dtype.bits
        )
    elif op.opcode in _COMPARISONS:
        agrees = op.dtype is PRED and given == [given[0]] * 2
    else:
        agrees = given == [PRED, op.dtype, op.dtype] if op.opcode == "select" else set(given) == {op.dtype}
    if not agrees:
        raise Malformed(f"{op.opcode} cannot make {op.dtype} from {', '.join(map(str, given))}")
