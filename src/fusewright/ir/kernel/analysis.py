"""What statements use, define, touch and cost."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from fusewright.ir.indexing import Index, Var, linearize
from fusewright.ir.kernel import ir, library
from fusewright.ir.kernel.ir import Buffer, Statement, Value

_CORE_COSTS = dict.fromkeys(ir.CORE_OPS, 1) | dict.fromkeys(("divide", "remainder", "sqrt"), 4)

# Made once, since making a union takes longer than testing against it, and these tests are most of what passes do.
_ONE_BODY = ir.Map, ir.For, ir.If
_NESTING = frozenset((*_ONE_BODY, ir.While))
_INDEXED_VALUES = ir.Load, ir.IndexValue, ir.Within
_INDEXED = *_INDEXED_VALUES, ir.Store
_NO_AXES: frozenset[Var] = frozenset()
_UPDATES = ir.Accumulate, ir.Sort
_PURE = Value, ir.Bind
_STRAIGHT = *_PURE, ir.Store, ir.Accumulate


def bodies(statement: Statement) -> tuple[list[Statement], ...]:
    if isinstance(statement, _ONE_BODY):
        return (statement.body,)
    return (statement.test, statement.body) if isinstance(statement, ir.While) else ()


def carries_memory(statement: Statement) -> bool:
    """Is it a loop in which one iteration may read what an earlier one stored?"""
    return isinstance(statement, ir.While) or (isinstance(statement, ir.For) and statement.through_memory)


def walk(statements: Iterable[Statement]) -> list[Statement]:
    """Every statement at any depth, each before those inside it."""
    found: list[Statement] = []
    _add_all(found, statements)
    return found


def _add_all(found: list[Statement], statements: Iterable[Statement]) -> None:
    for statement in statements:
        found.append(statement)
        if type(statement) is ir.Map:
            _add_all(found, statement.body)
        elif type(statement) in _NESTING:
            for body in bodies(statement):
                _add_all(found, body)


def maps(statements: Iterable[Statement]) -> list[ir.Map]:
    """At any depth."""
    return [statement for statement in walk(statements) if type(statement) is ir.Map]


def uses(statement: Statement) -> Iterable[Value | Var]:
    """What the statement itself reads, leaving aside the statements inside it."""
    if isinstance(statement, ir.Op):
        return statement.args
    if isinstance(statement, _INDEXED_VALUES):
        return statement.index.vars
    if isinstance(statement, ir.Store):
        return (statement.value, *statement.index.vars)
    match statement:
        case ir.Prefetch():
            return statement.index.vars
        case ir.Pick():
            return statement.args
        case ir.Bind() | ir.Shuffle():
            return (statement.value,)
        case ir.Map():
            return [value for reduction in statement.reductions for value in (*reduction.inits, *reduction.values)]
        case ir.For():
            carried = [value for carry in statement.carries for value in (carry.init, carry.next)]
            return [*carried, *(statement.limit.vars if statement.limit else ())]
        case ir.If() | ir.While():
            return (statement.condition,)
        case ir.Accumulate():
            return [*statement.values, *(var for index in statement.indices for var in index.vars)]
        case ir.Call():
            given = *(stretch.start for stretch in statement.stretches), *statement.numbers
            return [var for index in given for var in index.vars]
        case ir.MultiplyMatrices():
            return [var for start in (*statement.rows.starts, *statement.columns.starts) for var in start.vars]
        case ir.StoreMatrix():
            return statement.start.vars
    return ()


def all_uses(statements: Iterable[Statement]) -> set[Value | Var]:
    """What they read, at any depth."""
    used: set[Value | Var] = set()
    for statement in walk(statements):
        used.update(statement.args if type(statement) is ir.Op else uses(statement))
    return used


def results(statement: Statement) -> Sequence[Value | Var]:
    """What the statement defines for those after it."""
    if isinstance(statement, Value):
        return (statement,)
    match statement:
        case ir.Bind():
            return (statement.var,)
        case ir.Map():
            return [result for reduction in statement.reductions for result in reduction.results]
        case ir.For():
            return [carry.result for carry in statement.carries]
    return ()


def indices(statements: Iterable[Statement]) -> Iterator[Index]:
    for statement in walk(statements):
        if isinstance(statement, _INDEXED):
            yield statement.index
        elif isinstance(statement, ir.Accumulate):
            yield from statement.indices


class Effects:
    """All that some statements do to memory, and the variables that they introduce."""

    __slots__ = ("loads", "size", "stores", "updated", "variables")

    def __init__(self, size: int) -> None:
        self.loads: dict[Buffer, list[Index]] = {}
        self.stores: dict[Buffer, list[Index]] = {}
        self.updated: dict[Buffer, None] = {}  # read and written where no one index says
        self.variables: set[Var] = set()
        self.size = size

    def over(self, renamed: Mapping[Buffer, Buffer]) -> Effects:
        new = Effects(self.size)
        new.loads = {renamed.get(buffer, buffer): at for buffer, at in self.loads.items()}
        new.stores = {renamed.get(buffer, buffer): at for buffer, at in self.stores.items()}
        new.updated = {renamed.get(buffer, buffer): None for buffer in self.updated}
        new.variables = self.variables
        return new

    @property
    def reads(self) -> list[Buffer]:
        return [*self.loads, *self.updated]

    @property
    def writes(self) -> list[Buffer]:
        return [*self.stores, *self.updated]

    @property
    def may_repeat(self) -> bool:
        """Would running any of it again store the same values?"""
        return set(self.reads).isdisjoint(self.writes)


def effects(statements: Iterable[Statement]) -> Effects:
    everything = walk(statements)
    found = Effects(len(everything))
    for statement in everything:
        if type(statement) is ir.Op:
            continue
        if type(statement) is ir.Load:
            found.loads.setdefault(statement.buffer, []).append(statement.index)
        elif type(statement) is ir.Store:
            found.stores.setdefault(statement.buffer, []).append(statement.index)
        elif type(statement) is ir.Map:
            found.variables.update(statement.axes)
        elif type(statement) is ir.For:
            found.variables.add(statement.axis)
        elif type(statement) is ir.Bind:
            found.variables.add(statement.var)
        elif isinstance(statement, _UPDATES):
            found.updated.update(dict.fromkeys(statement.buffers))
        elif isinstance(statement, ir.OfMatrices):
            found.updated.update(dict.fromkeys((statement.sums, statement.words)))
        elif type(statement) is ir.Call:
            for accesses, params in ((found.loads, statement.routine.reads), (found.stores, statement.routine.writes)):
                for buffer, start, length in statement.among(params):
                    found.variables.add(anywhere := ir.axis(length))
                    accesses.setdefault(buffer, []).append(start + anywhere.index)
    return found


def dependents(
    statements: Iterable[Statement], axes: Iterable[Var], local: Collection[Buffer] = ()
) -> dict[Value | Var, frozenset[Var]]:
    """For everything defined in the statements that varies with some of the axes: with which.

    What the `local` buffers hold varies with all of them.
    """
    found: dict[Value | Var, frozenset[Var]] = {axis: frozenset((axis,)) for axis in axes}
    everything = frozenset(axes)
    _add_dependents(found, everything, local, statements)
    return found


def _add_dependents(
    found: dict[Value | Var, frozenset[Var]],
    everything: frozenset[Var],
    local: Collection[Buffer],
    body: Iterable[Statement],
) -> None:
    for statement in body:
        if type(statement) is ir.For:
            found.update({carry.current: everything for carry in statement.carries})
        if type(statement) in _NESTING:
            for inner in bodies(statement):
                _add_dependents(found, everything, local, inner)
        varying = everything if local and type(statement) is ir.Load and statement.buffer in local else _NO_AXES
        for used in statement.args if type(statement) is ir.Op else uses(statement):
            if (more := found.get(used, varying)) is not varying:
                varying = varying | more if varying else more
        for result in results(statement) if varying else ():
            found[result] = varying


def own_locals(loop: ir.Map) -> list[Buffer]:
    """The buffers that each iteration writes at the same places, and so must have to itself."""
    return _at_fixed_places(loop, ((s.buffer, s.index) for s in walk(loop.body) if type(s) is ir.Store))


def overwritten_by_all(loop: ir.Map) -> list[Buffer]:
    """The buffers in which several iterations are sure to write the same place, so that nothing later can read them."""
    return _at_fixed_places(loop, _sure_writes(loop.body)) if extent(loop.axes) > 1 else []


def _at_fixed_places(loop: ir.Map, writes: Iterable[tuple[Buffer, Index]]) -> list[Buffer]:
    if not (candidates := [(buffer, index) for buffer, index in writes if index.vars.isdisjoint(loop.axes)]):
        return []
    varying = dependents(loop.body, loop.axes)
    return list(dict.fromkeys(buffer for buffer, index in candidates if varying.keys().isdisjoint(index.vars)))


def _sure_writes(body: Iterable[Statement]) -> Iterator[tuple[Buffer, Index]]:
    for statement in body:
        if type(statement) is ir.Store:
            yield statement.buffer, statement.index
        elif type(statement) is ir.Call:
            yield from ((buffer, start) for buffer, start, _ in statement.among(statement.routine.writes))
        elif type(statement) is ir.Map or (type(statement) is ir.For and _always_runs(statement)):
            yield from _sure_writes(statement.body)


def _always_runs(loop: ir.For) -> bool:
    return loop.limit is None or loop.limit.lo > 0


def backward_slice(statements: Sequence[Statement], wanted: Iterable[Value | Var]) -> list[Statement]:
    """Those of the statements that the wanted values come from."""
    needed = set(wanted)
    kept: list[Statement] = []
    for statement in reversed(statements):
        if not needed.isdisjoint(results(statement)):
            kept.append(statement)
            needed |= all_uses([statement])
    return kept[::-1]


def extent(axes: Iterable[Var]) -> int:
    product = 1
    for axis in axes:
        product *= axis.hi + 1
    return product


def flat(axes: Sequence[Var]) -> Index:
    """The number of an iteration, counting row-major."""
    if len(axes) == 1:
        return axes[0].index
    return linearize([axis.index for axis in axes], [axis.extent for axis in axes])


def is_pure(statement: Statement) -> bool:
    return isinstance(statement, _PURE)


def padded_load(statement: Statement | Value) -> ir.Load | None:
    """The load, if this chooses between one and a constant as a pad does. A CPU can choose between their addresses."""
    load = statement.args[1] if isinstance(statement, ir.Op) and statement.detail is ir.PADDING else None
    return load if isinstance(load, ir.Load) else None


def is_straight(statements: Iterable[Statement]) -> bool:
    return all(isinstance(statement, _STRAIGHT) for statement in statements)


def op_cost(op: ir.Op) -> int:
    return _CORE_COSTS.get(op.opcode) or library.cost(op.opcode)


def work(statements: Iterable[Statement]) -> int:
    """Roughly how many scalar operations they run."""
    total = 0
    for statement in statements:
        if type(statement) is ir.Op:
            total += op_cost(statement)
        elif isinstance(statement, _INDEXED):
            total += 1
        elif isinstance(statement, ir.Map):
            each = work(statement.body) + len(statement.reductions)
            total += extent(statement.axes) * (each - _reused_loads(statement))
        elif isinstance(statement, ir.For):
            total += statement.trips * work(statement.body)
        elif isinstance(statement, ir.While):
            total += statement.trips * work([*statement.test, *statement.body])
        elif isinstance(statement, ir.If):
            total += work(statement.body)
        elif isinstance(statement, ir.Call):
            total += statement.trips * statement.routine.work
        elif isinstance(statement, ir.Sort):
            total += ir.ASSUMED_TRIPS * statement.buffers[0].size * (len(statement.buffers) + 2)
        else:
            total += 1
    return total


def _reused_loads(loop: ir.Map) -> int:
    """The work that one iteration saves if it is a matrix product's, whose factors stay in registers."""
    saved = 0
    for inner in loop.body if len(loop.axes) > 1 else ():
        if isinstance(inner, ir.Map) and inner.reductions and len(inner.body) == 3:
            loads = [statement for statement in inner.body if isinstance(statement, ir.Load)]
            if len(loads) == 2 and not any(load.index.vars.issuperset(loop.axes) for load in loads):
                saved += 3 * extent(inner.axes)
    return saved


def longest_chain(statements: Iterable[Statement]) -> int:
    """The part of their `code_size` in which each op waits for the one before."""
    ends: dict[Value, int] = {}
    for op in walk(statements):
        if isinstance(op, ir.Op):
            ends[op] = op_cost(op) + max([ends.get(arg, 0) for arg in op.args], default=0)
    return max(ends.values(), default=0)


def code_size(statements: Iterable[Statement]) -> int:
    """Roughly how many instructions an emitter writes for them."""
    return sum([op_cost(s) if isinstance(s, ir.Op) else 1 if isinstance(s, _PURE) else 3 for s in walk(statements)])
