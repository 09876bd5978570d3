"""A sweep over JAX's API, against XLA. Most of it runs eagerly, one small program for each op."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import numpy as np
import pytest
from jax import lax, random
from jax.experimental import checkify, ode, sparse

RNG = np.random.default_rng(0)
A = RNG.normal(size=(5, 5)).astype(np.float32)
V = RNG.normal(size=5).astype(np.float32)
SPD = A @ A.T + 5 * np.eye(5, dtype=np.float32)
UNIT = RNG.uniform(0.1, 0.9, 5).astype(np.float32)
IMAGES = RNG.normal(size=(2, 3, 8, 8)).astype(np.float32)
INDICES = np.array([3, 0, 3, 9, -1], np.int32)

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def jitted_case(function):
    return case(jax.jit(function))


@case
def eager_ops():
    x = jnp.asarray(A)
    return x @ x.T + 1, x[1:, ::-2], x.at[INDICES, 1].add(V), x[x > 0], jnp.unique(INDICES), x.argmax(0), x.std()


@case
def derivatives():
    @jax.custom_jvp
    def smooth(x):
        return jnp.log1p(jnp.exp(x))

    smooth.defjvp(lambda x, t: (smooth(x[0]), t[0] * jax.nn.sigmoid(x[0])))

    @jax.custom_vjp
    def clipped(x):
        return x

    clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))
    total = jax.checkpoint(lambda x: smooth(A @ x).prod())
    return jax.grad(total)(V), jax.jit(jax.hessian(total))(V), jax.vmap(jax.grad(lambda x: clipped(x) ** 2))(V)


@case
def control_flow():
    scanned = lax.scan(lambda c, x: (c * 0.5 + x, c), jnp.zeros(5), A, reverse=True)
    halved = jax.vmap(lambda n: lax.while_loop(lambda x: x > 1, lambda x: x / 2, n))(UNIT * 100)
    switched = lax.map(lambda i: lax.switch(i, [jnp.sin, jnp.cos, jnp.exp], V), INDICES)
    return scanned, halved, switched, lax.associative_scan(jnp.maximum, A)


@jitted_case
def random_numbers():
    key = random.key(7)
    bits = [random.bits(random.fold_in(random.key(1, impl=impl), 2), (4,)) for impl in ("threefry2x32", "rbg")]
    draws = random.normal(key, (5,)), random.gamma(key, UNIT), random.poisson(key, UNIT * 20), random.beta(key, UNIT, 2)
    return random.split(key), bits, draws, random.permutation(key, 9), random.categorical(key, A)


@case
def linear_algebra():
    def signless(vectors):
        return jnp.abs(vectors)

    linalg = jnp.linalg
    (values, vectors), (u, s, vh), (q, r) = linalg.eigh(SPD), linalg.svd(A), linalg.qr(A)
    factors = values, signless(vectors), signless(u), s, signless(vh), signless(q), signless(r), linalg.cholesky(SPD)
    solved = linalg.solve(SPD, V), linalg.inv(SPD), linalg.lstsq(A[:, :3], V)[0], linalg.slogdet(A)
    return factors, solved, jnp.sort(abs(linalg.eigvals(A))), jax.jit(jax.grad(lambda a: linalg.eigh(a)[0][0]))(SPD)


@case
def fourier():
    return jnp.fft.fft(V), jnp.fft.irfft2(jnp.fft.rfft2(IMAGES)), jax.grad(lambda x: abs(jnp.fft.rfft(x)).sum())(V)


@jitted_case
def scipy_special(x=UNIT):
    x = lax.optimization_barrier(x)
    special = jsp.special
    unary = special.erf, special.erfinv, special.gammaln, special.digamma, special.i0e, special.ndtri, special.exp1
    return [f(x) for f in unary], special.gammainc(2, x), special.betainc(2, 3, x), jsp.stats.t.logpdf(x, 3)


@case
def scipy_algorithms():
    linalg = jsp.linalg.expm(A / 4), jsp.linalg.lu(A), jsp.linalg.sqrtm(SPD).real, jsp.linalg.hessenberg(A)
    tridiagonal = lax.linalg.tridiagonal_solve(UNIT.copy() * (np.arange(5) > 0), UNIT + 3, UNIT * (np.arange(5) < 4), A)
    solved = jsp.sparse.linalg.cg(SPD, V)[0], ode.odeint(lambda y, t: -y * t, V, np.sort(UNIT))
    return linalg, tridiagonal, solved, jsp.signal.convolve2d(A, A[:2, :2]), sparse.BCOO.fromdense(A * (A > 0)) @ V


@case
def neural_ops():
    def pooled(kernel):
        features = lax.conv(IMAGES, kernel, (1, 1), "SAME")
        return lax.reduce_window(features, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID").mean()

    attended = jax.jit(jax.nn.dot_product_attention, static_argnames="is_causal")(*[IMAGES] * 3, is_causal=True)
    resized = jax.image.resize(IMAGES, (2, 3, 5, 11), "cubic")
    return jax.jit(jax.grad(pooled))(IMAGES[:, :, :3, :3]), attended, resized, lax.top_k(A, 2), lax.approx_max_k(V, 2)


@case
def narrow_types():
    small = jnp.asarray(INDICES).astype(jnp.int4)
    floats = [jnp.asarray(A).astype(dtype) * 3 for dtype in (jnp.bfloat16, jnp.float8_e4m3fn, jnp.float4_e2m1fn)]
    return small + small, floats, lax.bitcast_convert_type(INDICES, jnp.uint4)


@case
def wide_types():
    with jax.enable_x64():
        x = jnp.asarray(SPD, jnp.float64)
        return jnp.linalg.eigvalsh(x), jnp.exp(1j * x), jnp.arange(3) << 40, random.normal(random.key(0), (3,))


@case
def one_device_as_many():
    device = jnp.zeros(()).device
    mesh = jax.make_mesh((1,), ("row",), devices=[device])
    rows = jax.sharding.PartitionSpec("row")
    with jax.set_mesh(mesh):
        exchange = jax.shard_map(lambda x: lax.psum(x, "row") + lax.all_gather(x, "row")[0], out_specs=rows)
        mapped = jax.jit(exchange)(jax.device_put(A, rows))
    return mapped, jax.pmap(lambda x: lax.pmean(x, "i") + lax.axis_index("i"), "i", devices=[device])(A[:1])


@case
def mutable_arrays():
    total = jax.new_ref(jnp.zeros(5))
    add = jax.jit(lambda x: jax.ref.addupdate(total, ..., x))
    add(V)
    add(UNIT)
    return total[...]


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_xla(name, agree):
    agree(CASES[name], tolerance=1e-4)


def test_checkify_and_debug_nans():
    checked = jax.jit(checkify.checkify(lambda x, i: jnp.log(x)[i], errors=checkify.all_checks))
    assert checked(UNIT, 1)[0].get() is None
    assert "out-of-bounds" in checked(UNIT, 7)[0].get()
    assert "nan generated by primitive: log" in checked(-UNIT, 1)[0].get()
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        jnp.log(-UNIT)
