"""Random loops from JAX, with every batch cut and all trips shared that can be. Takes how many to try.

Integers wrap, so every order gives the same sums.
"""

import os
import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import fusewright as fw
from fusewright.passes.cost import batches, cpu, program
from fusewright.tools.cli.arrays import result_leaves


def random_step(choices, depth=0):
    """A function of a matrix, a counter and square weights, which gives another such matrix."""
    axis, count = choices.randrange(2), choices.randint(2, 4)
    steps = [
        lambda x, i, w: x * 3 + i,
        lambda x, i, w: x - x.sum(axis, keepdims=True),
        lambda x, i, w: x @ w + (x @ x.T)[:, :1],
        lambda x, i, w: jnp.roll(x, count, axis).cumsum(axis),
        lambda x, i, w: jnp.sort(x, axis) + x.argmax(),
        lambda x, i, w: x + lax.top_k(x, 2)[0][:, 1:],
        lambda x, i, w: x.at[i % len(x)].add(x[0]),
        lambda x, i, w: x.at[x[:, 0] % len(x), axis].add(x[:, 1]),
        lambda x, i, w: x[x[:, 0] % len(x)] + w[x % len(w), 0],
        lambda x, i, w: x + lax.dynamic_slice(x, (x[0, 0], i), (1, 1)),
        lambda x, i, w: x.T.reshape(x.shape) + jnp.pad(x, 1)[2:, :-2],
        lambda x, i, w: lax.map(lambda row: row[::-1] + i, x),
        lambda x, i, w: lax.scan(lambda total, row: (total + row, total), x[0], x, reverse=bool(axis))[1],
    ]
    if depth == 2 or choices.random() < 0.75:
        return choices.choice(steps)
    f, g = random_step(choices, depth + 1), random_step(choices, depth + 1)
    nests = [
        lambda x, i, w: lax.fori_loop(0, count, lambda j, y: f(y, i + j, w), x),
        lambda x, i, w: lax.while_loop(lambda s: s[1] > 0, lambda s: (f(s[0], i, w), s[1] - 1), (x, x[0, 0] % 4))[0],
        lambda x, i, w: lax.cond(i % 2 == 0, f, g, x, i, w),
        lambda x, i, w: lax.cond(x[0, 1] > 0, f, g, x, i, w),
    ]
    return choices.choice(nests)


def random_loop(choices):
    """A function of a batch of matrices and the weights."""
    f, g, axis, trips = random_step(choices), random_step(choices), choices.randrange(3), choices.choice([2, 4, 5])

    def scanned(x, w):
        def step(state, given):
            state = g(f(state + given[1], given[0], w), given[0], w)
            return state, (state, state[0, 0])

        return lax.scan(step, x, (jnp.arange(trips), x * jnp.arange(trips)[:, None, None]), reverse=axis == 1)

    def until_done(x, w):
        return lax.while_loop(lambda s: s[1] % 7 != 0, lambda s: (f(s[0], s[1], w), s[1] + 1), (x, x[0, 0]))

    def in_place(x, w):
        def step(j, y):
            window = lax.dynamic_slice(jnp.pad(x, 1), (j - 1, 0, j), (*x.shape[:2], 1))[..., 0]
            changed = y.at[..., j].add(y[..., j - 1] * window)
            return changed.at[:, axis].set(jax.vmap(f, (0, None, None))(y[:, None, j].repeat(2, 1), j, w)[:, 0])

        return lax.fori_loop(0, trips, step, x)

    loops = [
        in_place,
        lambda x, w: jax.vmap(scanned, (axis, None))(jnp.moveaxis(x, 0, axis), w),
        lambda x, w: jax.vmap(until_done, (axis, None))(jnp.moveaxis(x, 0, axis), w),
        lambda x, w: lax.map(lambda each: scanned(each, w), x, batch_size=axis or None),
        lambda x, w: lax.fori_loop(0, len(x), lambda i, y: y.at[i].set(f(y[i if axis else i // 2], i, w)), x),
        lambda x, w: scanned(x[0], w),
    ]
    return choices.choice(loops)


def agrees(seed):
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    dims = choices.choice([2, 4, 5, 7, 12]), choices.choice([2, 4, 5]), choices.choice([2, 4, 7])
    args = numbers.integers(-9, 9, dims, np.int32), numbers.integers(-3, 3, (dims[2], dims[2]), np.int32)
    text = jax.jit(random_loop(choices), keep_unused=True).lower(*args).as_text("hlo")
    batches.rows_in_a_part = batches.rows_in_a_program = lambda rows, *_: choices.randint(1, rows - 1)
    batches.is_long = lambda _: seed % 3 == 2
    got, wanted = (fw.compile(text, target=target, threads=2, cache=False)(*args) for target in ("cpu", "interpreter"))
    return all(map(np.array_equal, result_leaves(got), result_leaves(wanted)))


if __name__ == "__main__":
    os.environ["FUSEWRIGHT_VERIFY"] = "1"
    batches.is_worth_a_look, program.shares_trips, cpu.LARGE_WORK = lambda *_: True, lambda *_: True, 64
    wrong = [seed for seed in range(int(sys.argv[1])) if not agrees(seed)]
    sys.exit(f"wrong for the seeds {wrong}" if wrong else 0)
