import numpy as np
import pytest
from backends.gpu.targets import available
from programs import checked, kernel_count, program

import fusewright as fw
from fusewright.api.levels import compiler_for
from fusewright.options import Options

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

LAYERS = 12


def layer(x, w):
    return x + jnp.tanh(jnp.sin(x @ w) @ w.T)


def in_a_row(f, ws, x):
    for w in ws:
        x = f(x, w)
    return (x**2).mean()


def in_a_scan(f, ws, x):
    return lax.scan(lambda x, w: (f(x, w), None), x, jnp.stack(ws))[0].mean()


def gradient(model):
    return lambda f, ws, x: jax.grad(lambda ws: model(f, ws, x))(ws)


def training(f, ws, x):
    def step(ws, _):
        return [w - 0.1 * slope for w, slope in zip(ws, gradient(in_a_row)(f, ws, x))], None

    return lax.scan(step, ws, length=2)[0]


def lowered(function, f, rows, dialect):
    random = np.random.default_rng(0)
    ws, x = list(random.normal(0, 0.1, (LAYERS, 16, 64)).astype("f4")), random.normal(size=(rows, 16)).astype("f4")
    return jax.jit(lambda ws, x: function(f, ws, x)).lower(ws, x).as_text(dialect=dialect), [*ws, x]


@pytest.mark.parametrize(
    ("function", "dialect", "target"),
    [
        (gradient(in_a_row), "stablehlo", "cpu"),
        (gradient(in_a_row), "hlo", "cuda-sim"),
        (gradient(in_a_scan), "stablehlo", "vulkan"),
        (training, "hlo", "cpu"),
    ],
)
def test_checkpoints_save_over_half_the_temporaries(function, dialect, target):
    def temporaries(f):
        text, _ = lowered(function, f, 4096, dialect)
        return compiler_for(Options(available(target), threads=2)).compile(fw.parse(text)).arena_bytes

    assert temporaries(jax.checkpoint(layer)) < temporaries(layer) / 2


def test_checkpoints_change_no_gradient():
    text, args = lowered(gradient(in_a_row), jax.checkpoint(layer), 2, "hlo")
    checked(text, *args, tolerance=1e-5)


@pytest.mark.parametrize(("opcode", "sines", "kernels"), [("opt-barrier", 2, 2), ("copy", 1, 1)])
def test_nothing_is_shared_or_fused_across_a_barrier_and_nothing_is_copied(opcode, sines, kernels):
    text = program(f"x = f32[99] parameter(0)\na = sine(x)\nb = sine({opcode}(x))\nr = tuple(a, negate(b))")
    executable = checked(text, tolerance=1e-6)
    assert (executable.emit("hlo").count(" sine("), kernel_count(executable)) == (sines, kernels)
    assert executable.explain().temporary_bytes == 0


def test_a_barrier_stores_no_broadcast():
    spread = "b = f32[99,999] broadcast(x), dimensions={0}"
    total = "r = reduce(opt-barrier(b), f32[] constant(0)), dimensions={0}, to_apply=add_f32"
    assert checked(program(f"x = f32[99] parameter(0)\n{spread}\n{total}")).explain().temporary_bytes < 99 * 999
