"""Ops whose right values are known without the interpreter."""

import re

import numpy as np
import pytest
from ops.cases import agreed, epsilon, normal, run, text_of
from programs import counted_loop, kernel_count

import fusewright as fw

X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
USES = """
plus { a = f32[] parameter(0) b = f32[] parameter(1) r = add(a, b) }
same { a = f32[2,3] parameter(0) }
"""
HANDLE = "((f32[2,3]), f32[2,3], s32[])"


@pytest.mark.parametrize(
    "operation",
    [
        "all-reduce(x), channel_id=1, replica_groups={{0}}, use_global_device_ids=true, to_apply=plus",
        "all-gather(x), replica_groups=[1,1]<=[1], dimensions={1}",
        "reduce-scatter(x), replica_groups={}, dimensions={0}, to_apply=plus",
        "all-to-all(x), dimensions={0}",
        "get-tuple-element(all-to-all(x)), index=0",
        "collective-broadcast(x), replica_groups={{0}}",
        "collective-permute(x), source_target_pairs={{0,0}}",
        'domain(x), domain={kind="sharding", entry={maximal device=0}, exit={maximal device=0}}',
        "all-reduce-start(x), to_apply=plus  done = all-reduce-done(r)",
        "(f32[2,3], f32[2,3]) all-gather-start(x), dimensions={0}  done = all-gather-done(r)",
        f"{HANDLE} async-start(x), calls=same  done = async-done(async-update(r)), calls=same",
        f'{HANDLE} call-start(x), async_execution_thread="main", to_apply=same  done = f32[2,3] call-done(r)',
    ],
)
def test_one_device_gets_its_own_value(operation):
    np.testing.assert_equal(agreed(operation, USES, x=X), [X])
    printed = str(fw.parse(text_of(operation, USES, x=X)))
    assert str(fw.parse(printed)) == printed


def test_what_one_device_knows():
    operation = "get-dimension-size(x), dimensions={1}  p = collective-permute(x), source_target_pairs={}"
    np.testing.assert_equal(
        agreed(f"{operation}  t = tuple(r, p, replica-id(), partition-id())", x=X), [3, 0 * X, 0, 0]
    )


@pytest.mark.parametrize(
    ("header", "operation", "cause"),
    [
        ("", "all-reduce(x), replica_groups={{0,1}}, to_apply=plus", "several devices"),
        ("", "all-gather(x), replica_groups=[2,2]<=[4], dimensions={0}", "several devices"),
        ("", "collective-permute(x), source_target_pairs={{0,1}}", "several devices"),
        ("HloModule m, replica_count=2", "copy(x)", "is for 2 devices"),
        ("", "all-to-all(x), replica_groups={{0},{0}}", "to be different devices"),
        ("", "async-start(x), calls=same", "needs a tuple before it"),
        ("", "c64[2] rng(c64[] constant((0, 0)), c64[] constant((1, 0))), distribution=rng_uniform", "cannot draw"),
        (
            "noise { a = f32[] parameter(0) r = f32[] rng(a, a), distribution=rng_normal }",
            "map(x), to_apply=noise",
            "inside",
        ),
    ],
)
def test_refusals(header, operation, cause):
    with pytest.raises(fw.Error, match=re.escape(cause)) as caught:
        run(operation, header + USES, x=X)
    assert caught.value.place


def draw(name, a, b, distribution):
    operation = f"{name}[20000] rng({name}[] constant({a}), {name}[] constant({b})), distribution=rng_{distribution}"
    return agreed(operation, tolerance=4 * epsilon(name) if name[0] in "fb" else 0)[0].astype(np.float64)


@pytest.mark.parametrize("name", ["f64", "bf16", "s8"])
def test_uniform_draws_fill_their_half_open_range(name):
    drawn = draw(name, -100, 100, "uniform")
    assert -100 <= drawn.min() < -98 and 98 < drawn.max() < 100
    assert np.histogram(drawn, 10, (-100, 100))[0] == pytest.approx(2000, rel=0.1)


def test_normal_draws():
    drawn = (draw("f32", 5, 2, "normal") - 5) / 2
    assert [drawn.mean(), drawn.var(), (abs(drawn) < 1).mean()] == pytest.approx([0, 1, 0.683], abs=0.03)


def test_no_two_draws_in_a_run_are_alike():
    uses = """
    fresh { unused = s32[] parameter(0) r = f64[1] rng(f64[] constant(0), f64[] constant(1)), distribution=rng_uniform }
    each { i = s32[] parameter(0) r = call(i), to_apply=fresh }
    """
    body = """all = f64[4] get-tuple-element(s), index=1
      new = conditional(i, i, i), branch_computations={fresh, each}
      r = tuple(next, dynamic-update-slice(all, new, i))"""
    operation = """while(tuple(s32[] constant(0), x)), condition=test, body=body
      a = call(s32[] constant(0)), to_apply=fresh  b = call(s32[] constant(0)), to_apply=fresh
      c = scan(steps), dimensions={0}, num_carries=0, to_apply=each
      t = tuple(r, a, b, c)"""
    _, *drawn = agreed(operation, uses + counted_loop("f64[4]", 4, body), x=np.zeros(4), steps=np.zeros(3, np.int32))
    assert len({0, *np.concatenate(drawn, axis=None)}) == 1 + 4 + 2 + 3


@pytest.mark.parametrize(
    ("accuracy", "is_exact"),
    [("{mode=highest}", True), ("{tolerance={atol=0,rtol=0,ulps=1}}", True), ("{mode=default}", False)],
)
def test_result_accuracy(accuracy, is_exact):
    x = np.linspace(-3, 3, 1000, dtype=np.float32)
    (got,) = run(f"tanh(x), result_accuracy={accuracy}", x=x)
    assert (got == np.tanh(x.astype(np.float64)).astype(np.float32)).all() == is_exact


def test_a_dot_that_asks_for_f64_gets_it():
    operation = "dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}, algorithm=dot_f64_f64_f64"
    assert agreed(operation, x=np.float32([1 + 2**-20, -1]), y=np.float32([1 - 2**-20, 1])) == [-(2**-40)]


@pytest.mark.parametrize("length", [2**16, 3**5 * 127, 10007])
def test_a_long_fft_is_accurate_and_takes_few_steps(length):
    x = normal(np.random.default_rng(0), "c64", [length])
    executable = fw.compile(text_of(f"fft(x), fft_type=FFT, fft_length={{{length}}}", x=x))
    exact = np.fft.fft(x.astype(np.complex128))
    assert np.linalg.norm(executable(x) - exact) < 4 * epsilon("c64") * np.linalg.norm(exact)
    assert kernel_count(executable) < 30
    assert executable.explain().temporary_bytes < 16 * x.nbytes


@pytest.mark.parametrize("dims", [(3, 40), (37, 40), (19, 6, 3)])
def test_transforms_side_by_side_keep_apart(dims):
    x = normal(np.random.default_rng(0), "c64", dims)
    x[1] = np.nan
    lengths = ",".join(map(str, dims[1:]))
    result = fw.compile(text_of(f"fft(x), fft_type=FFT, fft_length={{{lengths}}}", x=x))(x)
    np.testing.assert_allclose(result, np.fft.fftn(x, axes=range(1, x.ndim)), atol=1e-5)


def test_a_branch_in_a_combiner_needs_no_loop():
    uses = """
    keep { a = f32[] parameter(0) }
    larger {
      a = f32[] parameter(0) b = f32[] parameter(1) p = compare(a, b), direction=GT
      r = conditional(p, a, b), true_computation=keep, false_computation=keep
    }"""
    executable = fw.compile(text_of("reduce(x, f32[] constant(0)), dimensions={1}, to_apply=larger", uses, x=X))
    np.testing.assert_equal(executable(X), [3, 6])
    assert "while" not in executable.emit("hlo")
