"""`lax.ragged_dot` stays one op, which multiplies each row by its own group's weights alone."""

import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax")
lax = jax.lax

RANDOM = np.random.default_rng(0)
X, W = (RANDOM.integers(-3, 4, dims).astype(np.float32) for dims in ([100, 20], [5, 20, 24]))


def with_gradients(x, w, sizes):
    return jax.value_and_grad(lambda x, w: abs(lax.ragged_dot(x, w, sizes)).sum(), (0, 1))(x, w)


@pytest.fixture(scope="module")
def both():
    return fw.jit(with_gradients), jax.jit(with_gradients)


@pytest.mark.parametrize(
    "sizes", [[20] * 5, [0, 1, 0, 97, 2], [0, 0, 0, 0, 100], [3, 30, 0, 5, 0], [0] * 5, [60, 60, 9, 0, 1]], ids=str
)
def test_it_and_its_gradients_agree_with_xla(both, sizes):
    ours, theirs = (jax.tree.leaves(f(X, W, np.int32(sizes))) for f in both)
    assert all(map(np.array_equal, ours, theirs))


def test_rows_never_meet_another_groups_weights():
    w = W.copy()
    w[1] = np.inf
    result = np.asarray(fw.jit(lax.ragged_dot)(X, w, np.int32([30, 10, 60, 0, 0])))
    assert np.array_equal(result[:30], X[:30] @ W[0])
    assert np.array_equal(result[40:], X[40:] @ W[2])


def test_each_product_takes_a_few_rows():
    x, w = np.zeros((4096, 64), np.float32), np.zeros((32, 64, 48), np.float32)
    report = fw.jit(lax.ragged_dot, threads=1).compile(x, w, np.zeros(32, np.int32)).explain()
    assert 0 < max(kernel.flops for kernel in report.kernels) < 2 * 128 * 64 * 48
