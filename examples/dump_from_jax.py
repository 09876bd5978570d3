"""Writes this folder's JAX programs as HLO text. It needs JAX; running what it writes does not."""

from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax


def mlp_train_step(x, labels, w1, b1, w2, b2):
    """One step of gradient descent for a classifier with one hidden layer."""

    def loss(w1, b1, w2, b2):
        logits = jax.nn.gelu(x @ w1 + b1) @ w2 + b2
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    value, gradients = jax.value_and_grad(loss, (0, 1, 2, 3))(w1, b1, w2, b2)
    return value, *(weight - 0.5 * gradient for weight, gradient in zip((w1, b1, w2, b2), gradients))


def attention(query, key, value):
    return jax.nn.softmax(query @ key.mT / 8) @ value


def pendulum(start, pushes):
    """The angle and speed of a damped pendulum after each push."""

    def step(state, push):
        state += 0.01 * jnp.stack([state[1], push - 0.1 * state[1] - jnp.sin(state[0])])
        return state, state

    return lax.scan(step, start, pushes)[1]


def floats(*dims):
    return jax.ShapeDtypeStruct(dims, jnp.float32)


LABELS = jax.ShapeDtypeStruct((256,), jnp.int32)
PROGRAMS = {
    mlp_train_step: (floats(256, 32), LABELS, floats(32, 128), floats(128), floats(128, 10), floats(10)),
    attention: (floats(16, 128, 64),) * 3,
    pendulum: (floats(2), floats(10_000)),
}

if __name__ == "__main__":
    for function, args in PROGRAMS.items():
        text = jax.jit(function).lower(*args).as_text(dialect="hlo")
        Path(__file__).with_name(f"{function.__name__}.hlo").write_text(text)
