"""Functions of whole arrays with `shard_map`s in them, on four devices, each with what it should give by NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

LINE = AbstractMesh((4,), ("d",), (AxisType.Auto,))
GRID = AbstractMesh((2, 2), ("a", "b"), (AxisType.Auto,) * 2)
X = np.random.default_rng(0).integers(1, 9, (8, 12)).astype("f4")
W = np.random.default_rng(1).integers(-3, 4, (12, 4)).astype("f4") / 64
PARTS = X.reshape(4, 2, 12)
CASES = {}


def on(mesh, in_specs, out_specs, body, **options):
    return jax.shard_map(body, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


def by_rows(body, out_specs=None):
    return on(LINE, P("d"), P("d") if out_specs is None else out_specs, body, check_vma=False)


def case(expected, cut=None):
    """`cut` is how a rank holds the result; it always holds `X` by rows and `W` whole, unless told otherwise."""

    def add(function):
        CASES[function.__name__] = function, expected, P() if cut is None else cut
        return function

    return add


def rows(parts):
    return np.concatenate(list(parts))


def whole_loss(w, x):
    return jnp.tanh(x @ w).sum()


def loss(w, x):
    return on(LINE, (P(), P("d")), P(), lambda w, x: lax.psum(whole_loss(w, x), "d"))(w, x)


def gradient(w):
    return X.T @ (1 - np.tanh(X @ w) ** 2)


@case(X * 2 - PARTS.sum(0).max(), P("d"))
def two_maps_with_work_between(w, x):
    total = by_rows(lambda x: lax.psum(x, "d"), P())(x).max()
    return on(LINE, (P("d"), P()), P("d"), lambda x, total: x * 2 - total)(x, total)


@case(W - gradient(W) / 8)
def gradient_outside(w, x):
    return w - jax.grad(loss)(w, x) / 8


@case((1 - np.tanh(X @ W) ** 2) @ W.T + X, P("d"))
def gradient_of_what_is_cut(w, x):
    return jax.grad(loss, 1)(w, x) + x


@case((lambda w: w - gradient(w) / 4096)(W - gradient(W) / 4096))
def training_loop_outside(w, x):
    return lax.fori_loop(0, 2, lambda _, w: w - jax.grad(loss)(w, x) / 4096, w)


@case(np.roll(X, 6, 0) + 3, P("d"))
def shards_through_a_loop(w, x):
    shift = by_rows(lambda x: lax.ppermute(x, "d", [(n, (n + 1) % 4) for n in range(4)]))
    return lax.scan(lambda x, _: (shift(x) + 1, None), x, length=3)[0]


@case(X + 1, P("d"))
def map_in_a_branch(w, x):
    return lax.cond(w[0, 0] < 9, by_rows(lambda x: x + 1), lambda x: x * 0, x)


@case(np.sort(X * 2, 0))
def work_on_the_whole_afterwards(w, x):
    return jnp.sort(by_rows(lambda x: x * 2)(x), 0)


@case(X + np.repeat([0, 10, 1, 11], 3), P(None, ("b", "a")))
def cut_again_another_way(w, x):
    def mark(x):
        return x + lax.axis_index("a") * 10 + lax.axis_index("b")

    return on(GRID, P(None, ("b", "a")), P(None, ("b", "a")), mark)(on(GRID, P(("a", "b")), P(("a", "b")), jnp.abs)(x))


@case(rows([X] * 4), P("d"))
def all_gather(w, x):
    return by_rows(lambda x: lax.all_gather(x, "d", tiled=True))(x)


@case(rows(np.split(PARTS.sum(0), 4, 1)), P("d"))
def reduce_scatter(w, x):
    return by_rows(lambda x: lax.psum_scatter(x, "d", scatter_dimension=1, tiled=True))(x)


@case(rows(np.split(X, 4, 1)), P("d"))
def all_to_all(w, x):
    return by_rows(lambda x: lax.all_to_all(x, "d", 1, 0, tiled=True))(x)


@case(rows([PARTS[2], 0 * PARTS[0], 0 * PARTS[0], PARTS[0]]), P("d"))
def permute_with_gaps(w, x):
    return by_rows(lambda x: lax.ppermute(x, "d", [(2, 0), (0, 3)]))(x)


@case(rows([PARTS[[0, 1, 3]].max(0)] * 2 + [PARTS[2], PARTS[[0, 1, 3]].max(0)]), P("d"))
def uneven_groups(w, x):
    return by_rows(lambda x: lax.pmax(x, "d", axis_index_groups=[[0, 1, 3], [2]]))(x)


@case(PARTS.reshape(2, 4, 12).sum(0) + np.repeat([0, 1], 6))
def nested_maps(w, x):
    def outer(x):
        def inner(y):
            return lax.psum(y, "a") + lax.axis_index("b")

        return jax.shard_map(inner, in_specs=P(None, "b"), out_specs=P(None, "b"), axis_names={"b"})(x)

    return on(GRID, P("a"), P(), outer, axis_names={"a"})(on(GRID, P(("a", "b")), P(("a", "b")), jnp.abs)(x))


@case(rows(part * 2**n + n for n, part in enumerate(PARTS)), P("d"))
def each_device_loops_as_long_as_it_likes(w, x):
    def chain(x):
        trips, x = lax.while_loop(lambda s: s[0] < lax.axis_index("d"), lambda s: (s[0] + 1, s[1] * 2), (0, x))
        return x + trips

    return by_rows(chain)(x)


@case(rows([PARTS[:2].sum(0)] * 2 + [PARTS[2:].sum(0) * 4] * 2), P(("a", "b")))
def groups_leave_a_loop_at_different_times(w, x):
    def body(x):
        return lax.fori_loop(0, 1 + 2 * lax.axis_index("a"), lambda _, x: lax.psum(x, "b"), x)

    return on(GRID, P(("a", "b")), P(("a", "b")), body, check_vma=False)(x)


@case(rows([PARTS[:2].sum(0)] * 2 + [PARTS[2:].min(0)] * 2), P(("a", "b")))
def groups_take_different_branches(w, x):
    def body(x):
        return lax.switch(lax.axis_index("a") * 7, [lambda: lax.psum(x, "b"), lambda: x, lambda: lax.pmin(x, "b")])

    return on(GRID, P(("a", "b")), P(("a", "b")), body, check_vma=False)(x)


@case(rows(np.linalg.inv(part @ part.T) for part in PARTS.astype("f8")), P("d"))
def lapack_on_each_device(w, x):
    return by_rows(lambda x: jnp.linalg.inv(x @ x.T))(x)


def products(xp, w, x, device):
    y = xp.concatenate([x @ w, (w.T @ x.T).T[::-1], w[:1] * device])[1:, ::2]
    batched = xp.einsum("bi,bj->bij", w[:2], x)[:, 1:3, 0] + xp.einsum("bi,bj->bij", x, x).max(1)[:, :2]
    return xp.where(y > 0, xp.sort(y, 0), xp.concatenate([batched, batched]))


@case(rows(products(np, W, part, n) for n, part in enumerate(PARTS)), P("d"))
def products_of_all_devices_at_once(w, x):
    return on(LINE, (P(), P("d")), P("d"), lambda w, x: products(jnp, w, x, lax.axis_index("d")))(w, x)


@case(np.zeros((8, 0)), P("d"))
def empty_arrays(w, x):
    return by_rows(lambda x: jnp.sin(lax.psum(x[:, :0], "d")) + jnp.cos(x[:, :0]))(x)


@case(X.T @ X, P("d"))
def stated_shardings(w, x):
    y = by_rows(lambda x: x)(x)
    return lax.with_sharding_constraint(y.T @ y, NamedSharding(LINE, P("d")))


def text_of(function, *args, form="stablehlo", **options):
    traced = jax.jit(function, keep_unused=True, **options).trace(*args)
    return traced.lower(lowering_platforms=("cpu",)).as_text(form)
