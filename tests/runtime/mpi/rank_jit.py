"""On each of two ranks: `fusewright.jit` is given shards, and what it returns or raises is pickled."""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from mpi4py import MPI

import fusewright as fw

COMM = MPI.COMM_WORLD
W, X = np.float32([1, 2]), np.float32([[COMM.rank + 1, 1]] * 3)
ROWS = NamedSharding(AbstractMesh((2,), ("d",), (AxisType.Auto,)), P("d"))
ONE_DEVICE = jax.make_mesh((1,), ("d",))


def after_work(w, batch, *rest):
    return mapped()(w, {**batch, "x": batch["x"] + 1}, *rest)[:1]


def mapped(kind=AxisType.Auto, size=2):
    def body(w, batch, unused, key):
        gradient = jax.grad(lambda w: jax.lax.psum((batch["x"] @ w).sum(), "d"))(w)
        return gradient, batch["x"] * batch["scale"], jax.random.key_data(key)

    in_specs = P(), {"x": P("d"), "scale": P()}, P("d"), P("d")
    return jax.shard_map(
        body, mesh=AbstractMesh((size,), ("d",), (kind,)), in_specs=in_specs, out_specs=(P(), P("d"), P("d"))
    )


def outcome(function, w=W, x=X, **options):
    arguments = w.copy(), {"x": x, "scale": 2.0}, X, jax.random.key(COMM.rank)[None]
    try:
        return [np.asarray(leaf).tolist() for leaf in fw.jit(function, comm=COMM, **options)(*arguments)]
    except (fw.Error, TypeError) as error:
        return f"{type(error).__name__}: {error}"


def jitted(body, out_specs, **options):
    mesh = AbstractMesh((2,), ("d",))
    return fw.jit(jax.shard_map(body, mesh=mesh, in_specs=P("d"), out_specs=out_specs, **options), comm=COMM)


def summed_in_a_ref():
    def add_all(ref):
        ref[...] += jax.lax.psum(ref[...], "d")

    ref = jax.new_ref(X[0])
    jitted(add_all, None)(ref)
    return ref[...].tolist()


def raised(function, *args):
    try:
        function(*args)
    except (fw.Error, FloatingPointError) as error:
        return f"{type(error).__name__}: {error}"


ROOT_OF_SUM = jitted(lambda x: jax.numpy.sqrt(jax.lax.psum(x.sum(), "d")), P())
outcomes = {
    "transformed": raised(jax.grad(ROOT_OF_SUM), X),
    "jit disabled": raised(jax.disable_jit()(lambda: ROOT_OF_SUM(X))),
    "eval_shape": raised(ROOT_OF_SUM.eval_shape, X),
    "debug_nans": raised(jax.debug_nans(True)(lambda: ROOT_OF_SUM(-X))),
    "broadcast": jitted(lambda x: jax.lax.pbroadcast(x, "d", 1), P("d"), check_vma=False)(X[0]).tolist(),
    "ref": summed_in_a_ref(),
    "own devices": outcome(
        jax.shard_map(lambda *_: [jax.lax.axis_index("d")[None]], mesh=ONE_DEVICE, in_specs=P(), out_specs=P("d"))
    ),
    "plain": outcome(mapped()),
    "explicit axes": outcome(mapped(AxisType.Explicit)),
    "wrapped": outcome(lambda *args: jax.jit(mapped())(*args), donate_argnums=0),
    "wrong mesh": outcome(mapped(size=4)),
    "wrong mesh on one": outcome(mapped(size=2 + COMM.rank)),
    "uneven shards": outcome(mapped(), x=X[COMM.rank :]),
    "untraceable on one": outcome(mapped(), w=W[COMM.rank :]),
    "work before": outcome(after_work, x=X[:2]),
    "stated shardings": outcome(after_work, in_shardings=(None, {"x": ROWS, "scale": None}, ROWS, ROWS)),
    "work after": outcome(lambda *args: [mapped()(*args)[0] + 1]),
    "no map": outcome(lambda w, *rest: [w]),
}
Path(sys.argv[1], str(COMM.rank)).write_bytes(pickle.dumps(outcomes))
