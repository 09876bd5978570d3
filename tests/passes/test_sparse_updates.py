"""A step of a loop costs what it touches, and never the whole array."""

import numpy as np
import pytest
from programs import checked

import fusewright as fw
from fusewright.api.levels import compiler_for
from fusewright.ir.kernel.analysis import work
from fusewright.ir.program.steps import Copy, Launch, Loop, walk
from fusewright.options import Options

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

AT = np.int32([[3, 3], [9, 4], [3, 9], [0, 7], [4, 4], [2, 3]])


def stepping(step):
    return lambda x, at: lax.scan(lambda x, pair: (step(x, *pair), None), x, at)[0]


def gradient_of_steps(step):
    return jax.grad(lambda x, at: stepping(step)(x, at)[:12].sum())


def gradient_of_reads(read):
    return jax.grad(lambda x, at: lax.scan(lambda h, pair: (h + jnp.sum(read(x, *pair) ** 2), None), 0.0, at)[0])


def batched(function, axis=0):
    return lambda x, at: jax.vmap(function, (0, axis))(
        jnp.stack([x, -x]), at if axis is None else jnp.stack([at, at + 1])
    )


def swap(x, i, j):
    return x.at[i].set(x[j]).at[j].set(x[i])


def accept_or_reject(x, i, j):
    proposal = x.at[i].add(1.0).at[j].multiply(-1.0)
    return jnp.where(proposal[i + 1].sum() + proposal[j].sum() > 0, proposal, x)


def read_late(x, i, j):
    y = x.at[i].set(2.0)
    return y.at[j].add(x[y[j, 0].astype(int) + 1])


def read_after_a_loop(x, i, j):
    return lax.fori_loop(0, j, lambda k, y: y.at[k].add(1.0), x).at[j].set(x[i])


def fill(x, at):
    return lax.while_loop(lambda s: s[0] < at[0, 0], lambda s: (s[0] + 1, s[1].at[s[0]].add(s[1][s[0] + 1])), (0, x))[1]


def switch(x, i, j):
    cases = [lambda: x.at[i].set(1.0), lambda: swap(x, i, j), lambda: x, lambda: x.at[j].add(1.0).at[i].add(2.0)]
    return lax.switch(j % 4, cases)


def descend(x, i, j):
    return x - 0.5 * jax.grad(lambda x: (x[i] * x[j]).sum())(x)


PROGRAMS = {
    "gradient of an element": gradient_of_reads(lambda x, i, j: x[i, 1]),
    "gradient of two rows": gradient_of_reads(lambda x, i, j: x[i] * x[j]),
    "gradient of a lookup": gradient_of_reads(lambda x, i, j: x[jnp.stack([i, j, i])]),
    "gradient of a static slice": gradient_of_reads(lambda x, i, j: x[2:4] * i + x[j]),
    "gradient through a reshape": gradient_of_reads(lambda x, i, j: x.ravel()[i]),
    "gradient through a transpose": gradient_of_reads(lambda x, i, j: x.T[1, i]),
    "gradient in a branch": gradient_of_reads(lambda x, i, j: lax.cond(i > j, lambda: x[i], lambda: -x[j]) + x[j]),
    "gradient in an inner loop": gradient_of_reads(
        lambda x, i, j: lax.scan(lambda h, k: (h + x[k], None), jnp.zeros(4), jnp.stack([i, j]))[0]
    ),
    "batched gradient": batched(gradient_of_reads(lambda x, i, j: x[i] * x[j])),
    "gradient of a recurrence": gradient_of_steps(lambda x, i, j: x.at[i].set(0.5 * x[j] + 2 * x[i])),
    "gradient of a where": gradient_of_steps(lambda x, i, j: jnp.where(i > j, x.at[i].set(2 * x[j]), x)),
    "gradient of a narrow lookup": lambda x, at: gradient_of_reads(lambda x, i, j: x[jnp.stack([i, j])].astype("f4"))(
        x.astype("bfloat16"), at
    ),
    "descent on a batch": stepping(lambda x, *rows: x - 0.25 * jax.grad(lambda x: (x[jnp.stack(rows)] ** 2).sum())(x)),
    "where through a reshape": stepping(lambda x, i, j: jnp.where(i > j, x.ravel().at[i].set(1).reshape(x.shape), x)),
    "gradient of static stores": gradient_of_steps(lambda x, i, j: x.at[2:4].set(x[i] + x[5])),
    "descent": stepping(descend),
    "where": stepping(lambda x, i, j: jnp.where(i > j, x.at[i].add(1.0), x)),
    "where of many": stepping(lambda x, i, j: jnp.where(i > j, x.at[jnp.stack([i, j, i])].add(1.0), x.at[j].set(0))),
    "accept or reject": stepping(accept_or_reject),
    "swap": stepping(swap),
    "read late": stepping(read_late),
    "read after a loop": stepping(read_after_a_loop),
    "batched while": batched(fill),
    "batched cond": batched(stepping(lambda x, i, j: lax.cond(x[i, 0] > 0, lambda: swap(x, i, j), lambda: x)), None),
    "batched switch": batched(stepping(switch)),
    "batched swap": batched(stepping(swap)),
}


def lowered(function, rows):
    x = np.random.default_rng(0).integers(-3, 4, (rows, 4)).astype("f4")
    return jax.jit(function, keep_unused=True).lower(x, AT).as_text(), x


def work_in_loops(text, target):
    program = compiler_for(Options(target, without="fuse-small-loops")).compile(fw.parse(text)).program
    steps = {step for loop in walk(program.steps) if isinstance(loop, Loop) for step in walk([loop])}
    copied = sum(step.source.size for step in steps if isinstance(step, Copy))
    return copied + sum(work(step.kernel.body) for step in steps if isinstance(step, Launch))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_work_in_a_loop_is_far_less_than_the_array(name):
    rows = 1 << 14
    text, x = lowered(PROGRAMS[name], rows)
    assert work_in_loops(text, "cpu") < rows // 4
    if name.startswith("batched") or name in (
        "gradient of a lookup",
        "swap",
    ):  # the passes before a schedule are shared
        assert work_in_loops(text, "cuda-sim") < rows
    checked(text, x, AT)


def test_the_gradient_of_many_lookups_keeps_no_copy_of_the_table():
    text, x = lowered(jax.grad(lambda x, at: sum((x[pair] ** 2).sum() for pair in at)), 1000)
    assert checked(text, x, AT).explain().temporary_bytes < x.nbytes // 4


@pytest.mark.parametrize(
    ("dtype", "total", "count"), [("f4", 2**24, 1000), ("bfloat16", 256, 100), ("bfloat16", 256, 16)]
)
def test_terms_that_are_many_or_narrow_are_still_summed_apart(dtype, total, count):
    totals, at = np.full(300, total, dtype), np.zeros(count, "i4")
    text = jax.jit(lambda x, at: x + jnp.zeros_like(x).at[at].add(1)).lower(totals, at).as_text()
    assert fw.compile(text)(totals, at)[0] == total + count
