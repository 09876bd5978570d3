"""A plain JAX script, which knows nothing of Fusewright. It learns to tell two spirals apart.

python examples/train_unchanged.py
JAX_PLATFORMS=fusewright python examples/train_unchanged.py
"""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp

WIDTHS = (2, 32, 32, 1)
POINTS, BATCH, EPOCHS = 512, 32, 60
RATE, MOMENTUM = 0.05, 0.9


@jax.jit
def spirals(key):
    along, noise = jax.random.split(key)
    labels = jnp.arange(POINTS) % 2
    radius = jax.random.uniform(along, (POINTS,), minval=0.3, maxval=2)
    angle = 3 * radius + jnp.pi * labels
    points = radius[:, None] * jnp.stack([jnp.cos(angle), jnp.sin(angle)], axis=1)
    return points + 0.05 * jax.random.normal(noise, points.shape), labels


@jax.jit
def initial_layers(key):
    keys = jax.random.split(key, len(WIDTHS) - 1)
    shapes = pairwise(WIDTHS)
    return [(jax.random.normal(k, shape) / shape[0] ** 0.5, jnp.zeros(shape[1])) for k, shape in zip(keys, shapes)]


def logit(layers, point):
    for weights, bias in layers[:-1]:
        point = jnp.tanh(point @ weights + bias)
    weights, bias = layers[-1]
    return (point @ weights + bias)[0]


logits = jax.jit(jax.vmap(logit, in_axes=(None, 0)))


def loss(layers, points, labels):
    return jax.nn.softplus((1 - 2 * labels) * logits(layers, points)).mean()


@partial(jax.jit, donate_argnums=0)
def train_epoch(state, points, labels):
    def step(state, batch):
        layers, velocity = state
        value, gradient = jax.value_and_grad(loss)(layers, *batch)
        velocity = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocity, gradient)
        return (jax.tree.map(lambda w, v: w - RATE * v, layers, velocity), velocity), value

    state, losses = jax.lax.scan(step, state, (points.reshape(-1, BATCH, 2), labels.reshape(-1, BATCH)))
    return state, losses.mean()


def main():
    print(f"device: {jax.devices()[0].device_kind}")
    points, labels = spirals(jax.random.key(0))
    layers = initial_layers(jax.random.key(1))
    state = layers, jax.tree.map(jnp.zeros_like, layers)
    for epoch in range(EPOCHS + 1):
        state, mean_loss = train_epoch(state, points, labels)
        if epoch % 20 == 0:
            print(f"epoch {epoch:2}: loss {mean_loss:.4f}")
    print(f"accuracy: {((logits(state[0], points) > 0) == labels).mean():.3f}")


if __name__ == "__main__":
    main()
