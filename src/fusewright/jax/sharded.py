"""`fusewright.jit` on several ranks. Each has only its shards, and JAX traces whole arrays."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
from jax._src import shard_map
from jax._src.lax import parallel
from jax.interpreters import mlir
from jax.ref import AbstractRef
from jax.sharding import AxisType, NamedSharding

from fusewright.api.ranks import team_of
from fusewright.errors import Error
from fusewright.frontend.sharding import USE_A_MAP
from fusewright.ir.graph.devices import mismatch

_ArrayType: Any = jax.ShapeDtypeStruct
_REPLACING = threading.RLock()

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


def whole_arguments(call: Callable[..., Any], shards: Sequence[Any], comm: Any) -> list[Any]:
    """The types of the arrays of which these are shards, by the `in_specs` of the `shard_map` that `call` reaches."""
    types = [_ArrayType(x.shape, x.dtype, weak_type=x.weak_type, is_ref=isinstance(x, AbstractRef)) for x in shards]
    wholes = list(types)

    def probe(*leaves: Any) -> None:
        positions = {id(leaf): n for n, leaf in enumerate(leaves)}
        try:
            with _stopping_at_shard_map(), jax.disable_jit():  # so that an inner jit passes these very leaves on
                call(*leaves)
        except _Reached as reached:
            mesh, specs, operands = reached.args
            if mesh.size == 1 < comm.size:  # JAX would leave no trace of this mesh in the text
                raise Error(mismatch(1, comm.size)) from None
            for spec, operand in zip(specs, operands):
                if (n := positions.get(id(operand))) is not None:
                    wholes[n] = _whole(types[n], mesh.abstract_mesh, spec)
                elif isinstance(operand, jax.core.Tracer) and any(spec) and comm.size > 1:
                    cause = f"an array of the shape {operand.shape} is made outside the shard_map, and cut by in_specs"
                    raise Error(f"{cause}; {USE_A_MAP}") from None
        else:
            if comm.size > 1:
                cause = f"the function has no shard_map, and the communicator has {comm.size} ranks"
                raise Error(f"{cause}, but automatic sharding is not supported; {USE_A_MAP}")

    jax.eval_shape(probe, *types)
    return wholes


def _whole(shard: Any, mesh: Any, spec: Any) -> Any:
    if len(spec) > shard.ndim:
        return shard  # JAX has the better message
    axes = [() if entry is None else entry if isinstance(entry, tuple) else (entry,) for entry in spec]
    counts = [math.prod(mesh.shape[axis] for axis in along) for along in axes]
    dims = [size * count for size, count in zip(shard.shape, counts)] + list(shard.shape[len(counts) :])
    sharding = NamedSharding(mesh, spec) if AxisType.Explicit in mesh.axis_types else None
    return _ArrayType(tuple(dims), shard.dtype, sharding=sharding, weak_type=shard.weak_type, is_ref=shard.is_ref)


class _Reached(BaseException):
    """Holds the mesh, the flat specs and the operands. No handler of the user's or of JAX's is meant for it."""


@contextmanager
def _stopping_at_shard_map() -> Iterator[None]:
    """JAX shows its specs to no one before it has checked them against whole arrays, so that check is replaced."""
    thread = threading.get_ident()
    with _REPLACING:
        check = shard_map._check_specs_vs_args

        def stop(*args: Any) -> None:
            if threading.get_ident() != thread:
                return check(*args)
            _, mesh, *_, specs, operands = args
            raise _Reached(mesh, specs, operands)

        setattr(shard_map, check.__name__, stop)
        try:
            yield
        finally:
            setattr(shard_map, check.__name__, check)
