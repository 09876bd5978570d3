"""What no trip changes is done once, and not at all if there is no trip."""

import numpy as np
import pytest
from backends.gpu.targets import available
from programs import checked, counted_loop, normal_form, program, steps

import fusewright as fw

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

A = np.eye(80, dtype="f4") + np.linspace(0, 0.01, 6400, dtype="f4").reshape(80, 80)
X = np.ones(80, "f4")


def pairs(a):
    x = jnp.tile(a[0], 5)
    return jnp.exp(-((x[:, None] - x) ** 2))


INVARIANTS = {
    "custom-call": jnp.linalg.inv,
    "dot": lambda a: a @ a,
    "sort": jnp.sort,
    "while": lambda a: lax.while_loop(lambda a: a.sum() > 1, lambda a: a / 2, a),
    "conditional": lambda a: lax.cond(a[0, 0] > 0, jnp.sin, jnp.cos, a),
    "exponential": lambda a: jnp.linalg.cholesky(pairs(a) + jnp.eye(400))[:80, :80],
}


def counted(f, a, x, trips):
    return lax.fori_loop(0, 3, lambda _, x: jnp.tanh((f(a) * x).sum(1)), x)


def uncounted(f, a, x, trips):
    return lax.fori_loop(0, trips, lambda _, x: jnp.tanh((f(a) * x).sum(1)), x)


def nested(f, a, x, trips):
    return lax.fori_loop(0, trips, lambda _, x: uncounted(f, a, x, trips), x)


def lowered(loop, f):
    return jax.jit(lambda *args: loop(f, *args), keep_unused=True).lower(A, X, np.int32(0)).as_text()


def in_each_trip(text):
    """The opcodes inside the entry's last loop."""
    *_, loop = (op for op in normal_form(fw.parse(text)).entry.instructions if op.opcode == "while")
    return [op.opcode for part in fw.Module("", loop.attrs["body"]).computations() for op in part.instructions]


@pytest.mark.parametrize("loop", [counted, uncounted, nested])
@pytest.mark.parametrize("opcode", INVARIANTS)
def test_an_invariant_leaves_the_loop(opcode, loop):
    text = lowered(loop, INVARIANTS[opcode])
    assert in_each_trip(text).count(opcode) == (opcode == "while" and loop is nested)
    if loop is nested and opcode in ("custom-call", "while"):
        checked(text, A, X, np.int32(2), tolerance=1e-5)


@pytest.mark.parametrize(("opcode", "loops"), [("custom-call", 1), ("while", 2)])
def test_only_what_cannot_fail_leaves_both_loops_if_the_inner_one_runs_sometimes(opcode, loops):
    def triangular(f, a, x, _):
        return lax.fori_loop(0, 3, lambda i, x: uncounted(f, a, x, i), x)

    found = in_each_trip(lowered(triangular, INVARIANTS[opcode]))
    assert (found.count("custom-call"), found.count("while")) == (0, loops)


def test_what_changes_stays():
    text = lowered(lambda f, a, x, _: lax.fori_loop(0, 3, lambda _, a: f(a), a), jnp.linalg.inv)
    assert "custom-call" in in_each_trip(text)


def test_a_large_cheap_invariant_is_computed_where_it_is_read_and_not_kept():
    text = jax.jit(lambda a, x: counted(pairs, a, x, 0)).lower(A, np.ones(400, "f4")).as_text()
    assert "exponential" in in_each_trip(text)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim", "vulkan"])
@pytest.mark.parametrize("loop", [uncounted, nested])
def test_a_call_runs_once_or_never(loop, target):
    calls = []
    fw.register_custom_call("counting", lambda a: calls.append(a) or a)
    text = lowered(loop, lambda a: jax.ffi.ffi_call("counting", jax.typeof(a))(a))
    executable = fw.compile(text, target=available(target))
    np.testing.assert_array_equal(executable(A, X, np.int32(0)), X)
    assert len(calls) == 0
    executable(A, X, np.int32(4))
    assert len(calls) == 1


def test_a_loop_of_no_trips_does_not_wait_for_an_endless_one_inside():
    text = lowered(uncounted, lambda a: lax.while_loop(lambda a: a[0, 0] > 0, jnp.abs, a))
    np.testing.assert_array_equal(fw.compile(text)(A, X, np.int32(0)), X)


@pytest.mark.parametrize(("step", "start", "loops"), [("add", "x", 1), ("multiply", "x", 2), ("add", "y", 2)])
def test_equal_loops_run_once(step, start, loops):
    def doubling(opcode):
        return counted_loop("s32[9]", 5, f"v = get-tuple-element(s), index=1 w = {opcode}(v, v) r = tuple(next, w)")

    other = doubling(step).replace("test {", "other_test {").replace("body {", "other_body {")
    entry = f"""x = s32[9] parameter(0) y = s32[9] parameter(1) zero = s32[] constant(0)
      first = tuple(zero, x) a = while(first), condition=test, body=body
      second = tuple(zero, {start}) b = while(second), condition=other_test, body=other_body r = tuple(a, b)"""
    assert steps(checked(program(entry, doubling("add"), other))).count("kernel") == loops
