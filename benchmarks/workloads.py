"""JAX functions at the sizes that people run on a CPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NHWC = ("NHWC", "HWIO", "NHWC")


@dataclass(frozen=True)
class Normal:
    """Floats, scaled so that a product over all axes but the last has unit variance if `is_weight`."""

    dims: tuple[int, ...]
    is_weight: bool = False

    def make(self, random: np.random.Generator) -> np.ndarray:
        scale = np.prod(self.dims[:-1]) ** -0.5 if self.is_weight else 1
        return (scale * random.standard_normal(self.dims)).astype(np.float32)


@dataclass(frozen=True)
class Integers:
    dims: tuple[int, ...]
    below: int

    def make(self, random: np.random.Generator) -> np.ndarray:
        return random.integers(0, self.below, self.dims, np.int32)


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    function: Callable[..., Any]
    inputs: tuple[Normal | Integers, ...]
    trips: int

    def arguments(self) -> list[np.ndarray]:
        random = np.random.default_rng(1)
        return [given.make(random) for given in self.inputs]


WORKLOADS: list[Workload] = []


def workload(group: str, *inputs: Normal | Integers, trips: int = 1) -> Callable[[Callable[..., Any]], None]:
    return lambda function: WORKLOADS.append(Workload(function.__name__, group, function, inputs, trips))


def data(*dims: int) -> Normal:
    return Normal(dims)


def weight(*dims: int) -> Normal:
    return Normal(dims, is_weight=True)


@workload("fusion", data(2048, 1024), data(2048, 1024), data(1024))
def rms_norm_swiglu(x, gate, scale):
    return x * lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * scale * jax.nn.silu(gate)


@workload("fusion", data(512, 8000), Integers((512,), 8000))
def cross_entropy_gradient(logits, labels):
    return jax.value_and_grad(lambda z: -(jax.nn.log_softmax(z) * jax.nn.one_hot(labels, 8000)).sum())(logits)


@workload("fusion", data(32, 28, 28, 64), data(64), data(64))
def batch_norm_relu(x, scale, shift):
    return jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * scale + shift)


@workload("fusion", data(2000, 3), data(1500, 3))
def kernel_density_gradient(x, y):
    return jax.value_and_grad(lambda x: jnp.exp(-((x[:, None] - y[None]) ** 2).sum(-1)).mean(1).sum())(x)


@workload("fusion", data(196, 196, 64))
def fourth_order_diffusion(field):
    def laplacian(x):
        return x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]

    return field[2:-2, 2:-2] - 0.02 * laplacian(laplacian(field))


@workload("loops", data(3), data(100_000, 3), trips=100_000)
def langevin_particle(start, kicks):
    def step(x, kick):
        x = x - 0.01 * (x @ x) * x + 0.1 * kick
        return x, x @ x

    return lax.scan(step, start, kicks)[1]


@workload("loops", data(500, 8, 32), weight(32, 192), weight(64, 192), trips=500)
def gru(inputs, w, u):
    def step(h, x):
        (xr, xz, xn), (hr, hz, hn) = jnp.split(x @ w, 3, 1), jnp.split(h @ u, 3, 1)
        keep = jax.nn.sigmoid(xz + hz)
        h = keep * h + (1 - keep) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        return h, h

    return lax.scan(step, jnp.zeros((8, 64)), inputs)[1]


@workload("loops", weight(200, 200), data(200), trips=500)
def power_iteration(matrix, start):
    return lax.fori_loop(0, 500, lambda _, v: (w := matrix @ v + 3 * v) / jnp.linalg.norm(w), start)


@workload("loops", data(400, 400), trips=50)
def wave_equation(start):
    def step(_, state):
        before, now = state
        around = sum(jnp.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return now, 2 * now - before + 0.1 * (around - 4 * now)

    return lax.fori_loop(0, 50, step, (start, start))[1]


@workload("loops", data(400, 450), data(400, 450), data(400, 450), trips=50)
def maxwell_in_two_dimensions(ex, ey, hz):
    def step(_, fields):
        ex, ey, hz = fields
        ey = ey.at[1:].add(-0.5 * (hz[1:] - hz[:-1]))
        ex = ex.at[:, 1:].add(-0.5 * (hz[:, 1:] - hz[:, :-1]))
        curl = ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]
        return ex, ey, hz.at[:-1, :-1].add(-0.7 * curl)

    return lax.fori_loop(0, 50, step, (ex, ey, hz))


@workload("loops", data(256, 256, 3), trips=20)
def magnet_on_a_grid(spins):
    def step(_, spins):
        field = sum(jnp.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
        spins += 0.01 * jnp.cross(spins, field)
        return spins / jnp.linalg.norm(spins, axis=-1, keepdims=True)

    return lax.fori_loop(0, 20, step, spins)


@workload("loops", data(2048, 10, 3), trips=20)
def chains_of_springs(chains):
    def relax(beads):
        links = jnp.diff(beads, axis=0)
        pull = links * (1 - 1 / jnp.linalg.norm(links, axis=1, keepdims=True))
        return beads + 0.01 * (jnp.pad(pull, ((0, 1), (0, 0))) - jnp.pad(pull, ((1, 0), (0, 0))))

    return lax.fori_loop(0, 20, lambda _, chains: jax.vmap(relax)(chains - 0.1 * chains.mean(0)), chains)


@workload("dense", weight(3000, 3000), data(3000))
def normal_equations_product(matrix, x):
    return (matrix @ x) @ matrix


@workload("dense", data(512, 768), weight(768, 2048), data(2048))
def dense_gelu(x, w, b):
    return jax.nn.gelu(x @ w + b)


@workload("dense", *[data(16, 256, 64)] * 3)
def attention_gradient(q, k, v):
    return jax.grad(lambda q, k, v: jnp.square(jax.nn.softmax(q @ k.mT / 8) @ v).sum(), (0, 1, 2))(q, k, v)


@workload("dense", data(16, 28, 28, 32), weight(3, 3, 32, 64))
def strided_convolution_gradient(x, w):
    def loss(x, w):
        return jnp.square(lax.conv_general_dilated(x, w, (2, 2), "SAME", dimension_numbers=NHWC)).sum()

    return jax.grad(loss, (0, 1))(x, w)


@workload("dense", data(8, 56, 56, 64), weight(3, 3, 1, 64), weight(64, 128))
def separable_convolution(x, depthwise, pointwise):
    x = lax.conv_general_dilated(x, depthwise, (1, 1), "SAME", dimension_numbers=NHWC, feature_group_count=64)
    return jax.nn.relu6(x) @ pointwise


@workload("dense", data(8, 32, 28, 28), data(64, 32, 3, 3))
def channels_first_convolution(x, w):
    return jax.nn.relu(lax.conv(x, w, (1, 1), "SAME"))


@workload("dense", data(8, 1024), weight(4096, 1024), weight(1024, 4096))
def transposed_weights(x, up, down):
    return jax.nn.silu(x @ up.T) @ down.T


@workload("dense", data(8, 16, 16, 128), weight(4, 4, 128, 64))
def transposed_convolution(x, w):
    return jax.nn.relu(lax.conv_transpose(x, w, (2, 2), "SAME", dimension_numbers=NHWC))


@workload("data", data(512, 1024), data(513))
def spectral_filter(x, gains):
    return jnp.fft.irfft(jnp.fft.rfft(x) * gains)


@workload("data", data(256, 1000))
def row_medians(x):
    return jnp.median(x, axis=1)


@workload("data", data(5000, 32), Integers((100_000,), 5000), Integers((100_000,), 5000))
def message_passing(nodes, senders, receivers):
    return jax.ops.segment_sum(nodes[senders], receivers, 5000)


@workload("data", data(1000, 2000))
def summed_area_table(image):
    return image.cumsum(0).cumsum(1)


@workload("data", data(1024, 1024), Integers((), 1000))
def dropout(x, seed):
    return jnp.where(jax.random.bernoulli(jax.random.key(seed), 0.9, x.shape), x / 0.9, 0)
