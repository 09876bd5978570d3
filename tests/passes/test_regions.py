"""Values that stand both outside and inside a loop or a branch."""

import numpy as np
import pytest
from backends.gpu.targets import available
from programs import checked

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

X = np.float32([[2, 1], [1, 1]])
PARTS = {
    "cond": lambda x: lax.cond(x[0, 0] > 5, lambda: jnp.zeros((2, 2)), lambda: jnp.sin(x)),
    "switch": lambda x: lax.switch(x[0, 1].astype(int), [jnp.negative, jnp.cos, jnp.abs], x),
    "while": lambda x: lax.while_loop(lambda y: y.sum() < 30, lambda y: y * 2, x),
    "inv": jnp.linalg.inv,
}


def in_a_loop(g, x):
    return lax.fori_loop(0, 3, lambda i, y: g(x) + g(y) + 1, g(x))


def in_a_branch(g, x):
    return lax.cond(g(x).sum() < 99, lambda: g(x) + 1, lambda: x)


def at_every_depth(g, x):
    return lax.scan(lambda y, _: (in_a_branch(lambda x: in_a_loop(g, x), x) + g(x) - y, None), g(x), length=2)[0]


@pytest.mark.parametrize(
    ("part", "form", "target"),
    [
        *((part, at_every_depth, "cpu") for part in PARTS),
        ("cond", in_a_loop, "vulkan"),
        ("inv", in_a_loop, "cuda-sim"),
        ("switch", in_a_branch, "cuda-sim"),
    ],
)
def test_the_same_expression_outside_and_inside(part, form, target):
    text = jax.jit(lambda x: form(PARTS[part], x)).lower(X).as_text()
    checked(text, X, tolerance=1e-5, target=available(target))
