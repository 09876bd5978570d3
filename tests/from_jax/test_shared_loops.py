import _thread
import functools
import re
import threading

import numpy as np
import pytest
from programs import arguments, checked, counted_loop
from programs import program as program_text

import fusewright as fw
from fusewright.passes.cost import batches, program
from fusewright.tools.cli.arrays import result_leaves

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax


@pytest.fixture(autouse=True)
def _small_loops_count_as_large(monkeypatch):
    monkeypatch.setattr(batches, "_LEAST_WORK", 0)
    monkeypatch.setattr(batches, "_LEAST_TRIP_WORK", 1)
    monkeypatch.setattr(program, "shares_trips", lambda *_: True)
    monkeypatch.setattr("fusewright.passes.cost.cpu.LARGE_WORK", 1 << 8)


def hlo(function, *shapes):
    return jax.jit(function).lower(*(jax.ShapeDtypeStruct(dims, "f4") for dims in shapes)).as_text("hlo")


def loop_tasks(function, *shapes):
    """Those of the kernel that is a whole loop, if any. The values are right, and the same on one thread."""
    text = hlo(function, *shapes)
    shared, args = checked(text, tolerance=1e-5, threads=64, cache=False), arguments(text)
    alone = fw.compile(text, threads=1, cache=False)
    assert [x.tobytes() for x in result_leaves(shared(*args))] == [x.tobytes() for x in result_leaves(alone(*args))]
    return max((kernel.tasks for kernel in shared.explain().kernels if "a whole loop" in kernel.schedule), default=0)


def for_each_row(step, rows=range(24)):
    return lambda x: lax.fori_loop(rows.start, rows.stop, step, x)


def halve_until_small(x):
    return lax.while_loop(lambda s: abs(s[0]).max() > 0.1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.map(lambda row: jnp.sort(row) @ x.T, x),
        lambda x: lax.scan(lambda _, row: (None, row.cumsum()), None, x, reverse=True)[1],
        lambda x: lax.map(halve_until_small, x),
        lambda x: lax.map(lambda row: jnp.bincount((row > 0) + 1, row, length=4), x),
        for_each_row(lambda i, x: x.at[i].set(x[i] * x[i].sum())),
        for_each_row(lambda i, x: x.at[:, i + 1].add(x[:, 0]), range(2, 26)),
    ],
)
def test_tasks_share_trips_that_need_nothing_of_each_other(function):
    assert loop_tasks(function, (24, 40)) == 24


@pytest.mark.parametrize(
    "function",
    [
        for_each_row(lambda i, x: x.at[i].add(x[i - 1, ::-1]), range(1, 24)),
        for_each_row(lambda i, x: x.at[i].add(x[0, 0])),  # which the first trip changes
        for_each_row(lambda i, x: lax.dynamic_update_slice(x, jnp.full((2, 40), i * 1.0), (i, 0))),
        for_each_row(lambda i, x: lax.dynamic_update_slice(x, jnp.full((1, 40), i * 1.0), (i, 0)), range(26)),
        lambda x: lax.scan(lambda n, row: (2 * n, row * n), 1, x)[1],
    ],
)
def test_trips_that_meet_stay_in_order(function):
    assert loop_tasks(function, (24, 40)) <= 1


@pytest.mark.parametrize("start", [lambda row: 3, lambda row: (row[0] > 0) * 4 + 3])
def test_updates_that_overlap_leave_the_rest_of_a_short_row_alone(start):
    def update(x, y):
        def step(i, y):
            y = lax.dynamic_update_slice(y, jnp.exp(x[i, None, :6]), (i, 0))
            y = lax.dynamic_update_slice(y, jnp.tanh(x[i, None, :1] * x[i].sum()), (i, start(x[i])))
            return lax.dynamic_update_slice(y, jnp.exp(x[i].max())[None, None], (i, 7))

        return lax.fori_loop(0, len(x), step, y)

    assert loop_tasks(update, (512, 7), (512, 8)) > 1


def recurrent(h, xs, w):
    return lax.scan(lambda h, x: (jnp.tanh(w @ h + x), h.max()), h, xs)


def shuffled(x):
    def step(i, x):
        order = jnp.argsort(x)
        x = lax.cond(i % 2, jnp.flip, jnp.negative, x)
        return lax.fori_loop(0, 3, lambda _, y: jnp.roll(y, 1) + i, x[order].at[order[0]].add(x.argmax()))

    return lax.fori_loop(0, 4, step, x)


def factored(x):
    return lax.fori_loop(0, 3, lambda _, y: jnp.linalg.cholesky(y @ y.T + jnp.eye(3)), x)


def with_a_long_scalar_chain(x):
    def step(_, x):
        return x / 2 + functools.reduce(lambda y, _: jnp.sin(y), range(8), x[0])

    return lax.fori_loop(0, 3, step, x)


def reflected(x):
    return lax.fori_loop(0, 2, lambda _, y: jnp.linalg.qr(y + x)[0], x)


def along_rows(x, y):
    """A recurrence that is kept in an array, from rows of another that do not line up with its own."""

    def step(j, y):
        shifted = lax.dynamic_slice(x, (j - 3, j), (len(y), 1))[:, 0]
        y = y.at[:, j].set(y[:, j - 1] / 2 + x[2:, j] - shifted)
        return y.at[:, 0].add(y[:, j])

    return lax.fori_loop(1, y.shape[1], step, y)


def masked(keep=jnp.logical_and, floor=0.1, results=slice(2, 3), limit=5):
    """Halves the rows that are still at work, which a mask of its own names."""

    def step(state):
        count, mask, x, total, size = state
        less = abs(x / 2).max(1)
        changed = jnp.where(mask[:, None], x / 2, x), total + x, jnp.where(mask, less, size)
        return count + 1, keep(mask, less > floor), *changed

    def loop(x):
        start = 0, x[:, 0] > -1, x, x, abs(x).max(1) * (limit > 0)
        return lax.while_loop(lambda s: (s[4] > 0.1).any() & (s[0] < abs(limit)), step, start)[results]

    return loop


def numbered(x):
    rows = jnp.arange(len(x))[:, None] + np.linspace(0, 1, len(x), dtype="f4")[:, None]
    return lax.fori_loop(0, 9, lambda i, s: (s[0] + 2, (s[1].ravel() / 2).reshape(x.shape) + rows * s[0]), (1, x))


@pytest.mark.parametrize(
    ("function", "shapes", "parts"),
    [
        (jax.vmap(recurrent, (0, 0, None)), [(64, 8), (64, 5, 8), (8, 8)], 4),
        (jax.vmap(recurrent, (0, 0, None)), [(67, 8), (67, 5, 8), (8, 8)], 3),  # the last part starts early
        (jax.vmap(halve_until_small, 1), [(3, 71)], 3),
        (jax.vmap(shuffled), [(48, 6)], 3),
        (jax.vmap(factored), [(32, 3, 3)], 2),
        (numbered, [(37, 40)], 37),
        (jax.vmap(with_a_long_scalar_chain), [(48, 40)], 3),  # for lanes across the rows
        (jax.vmap(with_a_long_scalar_chain), [(24, 40)], 24),
        (masked(), [(48, 3)], 3),
        (masked(limit=-5), [(48, 3)], 3),  # masks are set, but no test holds
        (jax.vmap(reflected), [(8, 40, 2)], 8),  # no part alone would be written out
        (along_rows, [(66, 9), (64, 9)], 4),
        (along_rows, [(69, 9), (67, 9)], 3),
    ],
)
def test_a_batch_is_cut_once_outside_its_loop(function, shapes, parts):
    assert loop_tasks(function, *shapes) == parts


@pytest.mark.parametrize(
    "function",
    [
        lambda x: lax.fori_loop(0, 9, lambda _, x: x - x.mean(0) / 2 - x.mean(1, keepdims=True) / 2, x),
        lambda x: lax.fori_loop(0, 9, lambda _, x: x + x.T / 2, x),
        lambda x: lax.fori_loop(0, 9, lambda _, x: x + jnp.roll(x, 1, (0, 1)), x),
        masked(results=slice(0, 3, 2)),  # the count of trips is the slowest row's
        masked(results=slice(2, 4)),
        masked(keep=lambda mask, test: test),
        masked(floor=0.01),
        lambda x: lax.fori_loop(1, 9, lambda j, x: x.at[:, j].add(x[::-1, j - 1]), x),
        lambda x: lax.fori_loop(1, 9, lambda j, x: x.at[1:, j].add(x[:-1, j - 1]), x),
        lambda x: lax.while_loop(lambda x: (abs(x) > 0.1).any(), lambda x: x / 2, x),  # rows go on when they are done
        lambda x: lax.while_loop(lambda x: (abs(x) > 0.1).any(), lambda x: jnp.where(abs(x) > 0.01, x / 2, x), x),
    ],
)
def test_rows_that_depend_on_others_are_no_batch(function):
    assert loop_tasks(function, (64, 64)) <= 1


@pytest.mark.parametrize("new", [lambda x, row: x, lambda x, row: jnp.full_like(x, row.sum())])
def test_rows_on_which_nothing_is_computed_are_no_batch(new):
    def loop(x, y):
        return lax.fori_loop(0, 9, lambda _, s: (new(y, s[1]), jnp.sin(s[1])), (x, x[0, :7]))

    assert loop_tasks(loop, (64, 64), (64, 64)) <= 1


@pytest.mark.parametrize("trips", [1, 2])
def test_a_loop_of_one_trip_is_no_loop(trips):
    text = hlo(lambda x: lax.fori_loop(0, trips, lambda i, x: x.at[i].set(x.sum(0)), x), (4, 5))
    assert ("repeat" in checked(text, without=["fuse-small-loops"]).emit("loops")) == (trips > 1)


def test_a_huge_start_is_clamped_to_the_end_for_every_part():
    body = """x = get-tuple-element(s), index=1 v = get-tuple-element(s), index=2 k = get-tuple-element(s), index=3
      w = dynamic-slice(v, add(k, u64[] convert(i))), dynamic_slice_sizes={40000} r = tuple(next, add(x, w), v, k)"""
    entry = """x = f32[40000] parameter(0) v = f32[50000] parameter(1) k = u64[] parameter(2)
      w = while(tuple(s32[] constant(0), x, v, k)), condition=test, body=body r = get-tuple-element(w), index=1"""
    text = program_text(entry, counted_loop("f32[40000], f32[50000], u64[]", 50, body))
    checked(text, *arguments(text, whole=True)[:2], np.uint64(2**63 + 5))


def test_a_small_stack_needs_no_first_value_either():
    assert loop_tasks(lambda x: lax.scan(lambda h, row: (h @ row * row, h), x[0], x), (8, 7)) == 1


def test_shared_trips_that_never_end_can_be_interrupted():
    """The caller's thread may be the one that has finished."""
    text = hlo(lambda x: lax.map(lambda y: lax.while_loop(lambda y: y.sum() > 0, abs, y), x), (8, 300))
    executable, x = fw.compile(text, threads=2, cache=False), np.zeros((8, 300), "f4")
    assert max(kernel.tasks for kernel in executable.explain().kernels if "whole loop" in kernel.schedule) == 8
    x[-1] = 1
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        executable(x)
    assert not executable(0 * x).any()


def test_a_long_loop_of_short_trips_is_shared_in_stretches(monkeypatch):
    monkeypatch.setattr(program, "UNINTERRUPTED_WORK", 0)
    monkeypatch.setattr(program, "MOST_STRETCHES", 5)
    assert loop_tasks(lambda x: lax.map(jnp.cumsum, x), (24, 40)) == 5


@pytest.mark.parametrize(("axis", "tasks"), [(0, 4), (1, 64)])
def test_a_part_has_a_whole_line_of_columns_but_may_have_one_row(axis, tasks):
    def diffuse(x):
        return lax.fori_loop(0, 10, lambda _, x: x + jnp.roll(x, 1, axis), x)

    assert loop_tasks(diffuse, (64, 64)) == tasks


def programs_side_by_side(function, *shapes, **options):
    text = hlo(function, *shapes)
    shared, args = checked(text, tolerance=1e-5, threads=3, cache=False, **options), arguments(text)
    alone = fw.compile(text, threads=1, cache=False, **options)
    assert [x.tobytes() for x in result_leaves(shared(*args))] == [x.tobytes() for x in result_leaves(alone(*args))]
    return sum(map(int, re.findall(r"run (\d+) times side by side", str(shared.explain()))))


@pytest.fixture
def _every_loop_is_long(monkeypatch):
    monkeypatch.setattr(batches, "_MOST_INSTRUCTIONS", 3)


@pytest.mark.usefixtures("_every_loop_is_long")
@pytest.mark.parametrize(
    ("function", "shapes", "parts"),
    [
        (jax.vmap(recurrent, (0, 0, None)), [(96, 8), (96, 5, 8), (8, 8)], 3),
        (jax.vmap(recurrent, (1, 1, None), 1), [(8, 103), (5, 103, 8), (8, 8)], 3),  # the last part starts early
        (jax.vmap(recurrent, (0, 0, None)), [(48, 8), (48, 5, 8), (8, 8)], 0),
        (jax.vmap(halve_until_small), [(1024, 3)], 16),  # and none of those is cut again
        (numbered, [(71, 40)], 2),
        (masked(), [(64, 3)], 2),
        (masked(floor=0.01), [(64, 3)], 0),
    ],
)
def test_each_part_of_a_long_loop_is_a_program(function, shapes, parts):
    assert programs_side_by_side(function, *shapes) == parts


@pytest.mark.usefixtures("_every_loop_is_long")
def test_a_long_loop_stays_whole_if_its_steps_are_large_or_its_state_is(monkeypatch):
    halving = jax.vmap(halve_until_small)
    assert not programs_side_by_side(halving, (64, 3), without=["side-by-side"])
    assert not programs_side_by_side(
        lambda x: lax.fori_loop(0, 9, lambda _, x: jnp.sort(x)[:, ::-1] / 2, x), (64, 9000)
    )
    monkeypatch.setattr(batches, "_COPIED_BYTES", 500)
    assert not programs_side_by_side(halving, (64, 3))


@pytest.mark.usefixtures("_every_loop_is_long")
@pytest.mark.parametrize(("row", "parts"), [(lambda x, i: i, 2), (lambda x, i: x.argmax() + i, 0)])
def test_a_long_loop_copies_no_table_of_which_it_reads_little(row, parts):
    def walk(x, table):
        return lax.fori_loop(0, 5, lambda i, x: jnp.sin(x + table[row(x, i)]), x)

    assert programs_side_by_side(jax.vmap(walk), (64, 8), (64, 3000, 8)) == parts


@pytest.mark.usefixtures("_every_loop_is_long")
def test_the_loops_of_a_part_are_listed():
    listed = fw.compile(hlo(jax.vmap(halve_until_small), (64, 3)), cache=False).emit("loops")
    inside = listed.partition("each run of ")[2].partition("program:")[0]
    assert f"\n{re.search(r'kernel[^(]+', inside)[0]}(p0" in f"\n{listed}"
