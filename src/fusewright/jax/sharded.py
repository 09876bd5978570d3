"""`fusewright.jit` on several ranks. Each has only its shards, and JAX traces whole arrays."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax
from jax._src import shard_map
from jax._src.lax import parallel
from jax.experimental import xla_metadata
from jax.interpreters import mlir
from jax.ref import AbstractRef
from jax.sharding import AxisType, NamedSharding

from fusewright.api.ranks import team_of
from fusewright.errors import Error
from fusewright.frontend.sharding import USE_A_MAP
from fusewright.ir.graph.devices import mismatch

_ArrayType: Any = jax.ShapeDtypeStruct
_with_metadata: Any = xla_metadata.set_xla_metadata
_REPLACING = threading.RLock()
_TRACES = itertools.count()
_MAPS_WITHOUT_NEWS = 32  # the probe runs loops trip by trip, and must not follow a long one to its end

# We lower as for the CPU, where JAX has no rule for `collective-broadcast` because XLA cannot run it there.
mlir.register_lowering(parallel.pbroadcast_p, parallel._pbroadcast_lowering, platform="cpu")


@contextmanager
def on_every_rank(comm: Any) -> Iterator[None]:
    """What is raised inside on one rank is raised on all, so that none is left waiting to compile."""
    if (team := team_of(comm)) is None:
        yield
        return
    with team.meeting("tracing a function"), team.agreement():
        yield


def whole_arguments(call: Callable[..., Any], shards: Sequence[Any], stated: Sequence[Any], comm: Any) -> list[Any]:
    """The types of the arrays of which these are shards.

    An argument is cut as its sharding in `stated` says, or else as the first `shard_map` that it reaches unchanged.
    """
    probe = _Probe(call, shards, comm.size)
    for n, sharding in enumerate(stated):
        if isinstance(sharding, NamedSharding):
            probe.learn(n, sharding.mesh, sharding.spec)
    while probe.next_map():
        pass
    if not probe.has_map and comm.size > 1:
        cause = f"the function has no shard_map, and the communicator has {comm.size} ranks"
        raise Error(f"{cause}, but automatic sharding is not supported; {USE_A_MAP}")
    return probe.types


def stated_shardings(in_shardings: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """For each leaf of the dynamic arguments. JAX has the better message if `in_shardings` does not suit them."""
    prefix = tuple(in_shardings) if isinstance(in_shardings, list) else in_shardings
    try:
        flattened: Any = jax.tree.flatten(prefix, is_leaf=lambda x: x is None)
        shardings, tree = flattened
        return [each for each, part in zip(shardings, tree.flatten_up_to(arguments)) for _ in jax.tree.leaves(part)]
    except ValueError:
        return []


class _Probe:
    """Traces a function until a map shows that an argument is larger than it seemed, and then starts again."""

    def __init__(self, call: Callable[..., Any], shards: Sequence[Any], ranks: int) -> None:
        self.types = [
            _ArrayType(x.shape, x.dtype, weak_type=x.weak_type, is_ref=isinstance(x, AbstractRef)) for x in shards
        ]
        self.has_map = False
        self._call, self._ranks = call, ranks
        self._unknown = {n for n, shard in enumerate(shards) if shard.shape}
        self._settled = 0  # the maps before this one have nothing more to tell

    def learn(self, n: int, mesh: Any, spec: Any) -> bool:
        """Whether that changes the argument's type."""
        if n not in self._unknown:
            return False
        self._unknown.remove(n)
        shard, self.types[n] = self.types[n], _whole(self.types[n], mesh.abstract_mesh, spec)
        return bool(shard != self.types[n])

    def next_map(self) -> bool:
        """Learns from the first map that has news, if there is one."""
        quiet = 0

        def stops_at(reached: _Map) -> bool:
            nonlocal quiet
            if reached.mesh.size != self._ranks:  # JAX would leave no trace in the text of a mesh of one
                raise Error(mismatch(reached.mesh.size, self._ranks))
            self.has_map, before = True, len(self._unknown)
            is_changed = sum(self.learn(n, reached.mesh, spec) for n, spec in zip(reached.arguments, reached.specs))
            is_in_doubt = reached.number >= self._settled and any(self._candidates(reached))
            quiet = quiet + 1 if len(self._unknown) == before else 0
            return bool(is_changed or is_in_doubt or not self._unknown or quiet > _MAPS_WITHOUT_NEWS)

        reached = self._trace(self.types, stops_at, may_fail=False)
        if reached is None or quiet > _MAPS_WITHOUT_NEWS:
            return False
        for position, n in self._candidates(reached):
            if n in self._unknown and self._grows_with(reached, position, n):
                self.learn(n, reached.mesh, reached.specs[position])
                reached.arguments[position] = n
        self._settled = reached.number + 1
        return bool(self._unknown)

    def _candidates(self, reached: _Map) -> Iterator[tuple[int, int]]:
        """Inside `lax.cond` and its like an operand is a new tracer, which may stand for any argument of its type."""
        for position, (spec, operand) in enumerate(zip(reached.specs, reached.types)):
            for n in sorted(self._unknown) if any(spec) else ():
                is_alike = (self.types[n].shape, self.types[n].dtype) == (operand.shape, operand.dtype)
                if is_alike and reached.arguments[position] < 0:
                    yield position, n

    def _grows_with(self, reached: _Map, position: int, n: int) -> bool:
        types = list(self.types)
        types[n] = _whole(types[n], reached.mesh.abstract_mesh, reached.specs[position])
        again = self._trace(types, lambda each: each.number == reached.number, may_fail=True)
        return again is not None and again.types[position].shape == types[n].shape

    def _trace(self, types: list[Any], stops_at: Callable[[_Map], bool], may_fail: bool) -> _Map | None:
        numbers = itertools.count()

        def traced(*leaves: Any) -> None:
            positions = {id(leaf): n for n, leaf in enumerate(leaves)}

            def reach(mesh: Any, specs: Sequence[Any], operands: Sequence[Any]) -> None:
                arguments = [positions.get(id(_primal(operand)), -1) for operand in operands]
                if stops_at(reached := _Map(next(numbers), mesh, specs, list(map(jax.typeof, operands)), arguments)):
                    raise _Stop(reached)

            # With jit disabled, an inner jit or a loop passes these very leaves on. New metadata defeats JAX's caches.
            with _watching_shard_maps(reach), jax.disable_jit(), _with_metadata(probe=next(_TRACES)):
                self._call(*leaves)

        try:
            jax.eval_shape(traced, *types)
        except _Stop as stop:
            reached: _Map = stop.args[0]
            return reached
        except Exception as error:  # after a map, the real trace raises it again if it is the function's own
            if not may_fail and (isinstance(error, Error) or not self.has_map):
                raise
        return None


class _Map(NamedTuple):
    number: int  # in the order of tracing
    mesh: Any
    specs: Sequence[Any]
    types: list[Any]  # of its operands
    arguments: list[int]  # that they are, or -1


def _primal(operand: Any) -> Any:
    while isinstance(operand, jax.core.Tracer) and hasattr(operand, "primal"):
        operand = operand.primal
    return operand


def _whole(shard: Any, mesh: Any, spec: Any) -> Any:
    if len(spec) > shard.ndim:
        return shard  # JAX has the better message
    axes = [() if entry is None else entry if isinstance(entry, tuple) else (entry,) for entry in spec]
    counts = [math.prod(mesh.shape[axis] for axis in along) for along in axes]
    dims = [size * count for size, count in zip(shard.shape, counts)] + list(shard.shape[len(counts) :])
    sharding = NamedSharding(mesh, spec) if AxisType.Explicit in mesh.axis_types else None
    return _ArrayType(tuple(dims), shard.dtype, sharding=sharding, weak_type=shard.weak_type, is_ref=shard.is_ref)


class _Stop(BaseException):
    """No handler of the user's or of JAX's is meant for it."""


@contextmanager
def _watching_shard_maps(reach: Callable[[Any, Any, Any], None]) -> Iterator[None]:
    """`reach` gets the mesh, the flat specs and the operands of each outermost map.

    JAX shows its specs to no one before it has checked them against whole arrays, so that check is replaced.
    """
    thread = threading.get_ident()
    with _REPLACING:
        check = shard_map._check_specs_vs_args

        def watch(*args: Any) -> None:
            _, mesh, *_, specs, operands = args
            if threading.get_ident() == thread and not jax.sharding.get_abstract_mesh().manual_axes:
                reach(mesh, specs, operands)
            check(*args)

        setattr(shard_map, check.__name__, watch)
        try:
            yield
        finally:
            setattr(shard_map, check.__name__, check)
