"""Small matrices are factored and solved where they lie, with no call of the host's LAPACK."""

import numpy as np
import pytest
from programs import checked

import fusewright as fw

jax = pytest.importorskip("jax")
jnp = jax.numpy

ROUTINES = {
    "cholesky": jnp.linalg.cholesky,
    "solve": lambda a: jnp.linalg.solve(a, a[..., :1] + 1),
    "qr": jnp.linalg.qr,
    "eigh": jnp.linalg.eigvalsh,
    "svd": lambda a: jnp.linalg.svd(a, compute_uv=False),
}


def lowered(name, dims):
    traced = jax.jit(ROUTINES[name]).trace(jax.ShapeDtypeStruct(dims, "float32"))
    return traced.lower(lowering_platforms=("cpu",)).as_text()


def calls_out(executable):
    return [step.name for step in executable.explain().steps if step.kind in ("library", "host")]


@pytest.mark.parametrize("name", ROUTINES)
def test_small_matrices_stay_on_the_device(target, name):
    x = np.random.default_rng(0).normal(size=(70, 3, 3)).astype(np.float32)
    a = x @ x.mT + np.eye(3, dtype=np.float32)
    assert calls_out(checked(lowered(name, a.shape), a, tolerance=1e-5, target=target)) == []


@pytest.mark.parametrize("name", ROUTINES)
def test_large_ones_go_to_the_host(name):
    assert calls_out(fw.compile(lowered(name, (200, 200)), target="cuda"))
