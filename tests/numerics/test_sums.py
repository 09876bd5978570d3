import numpy as np
import pytest
from programs import arg_extremum, arguments, counted_loop, program

import fusewright as fw


def neighbour(kind, dims, axes):
    """Another reduction of `x`, and the computations that it needs."""
    if kind == "in order":
        return f"reduce(x, f32[] constant(0)), dimensions={axes}, to_apply=sub_f32", ""
    if kind == "c64":
        return f"reduce(c64{dims} convert(x), c64[] constant((1, 0))), dimensions={axes}, to_apply=mul_c64", ""
    operands = f"{kind}{dims} convert(x), positions, {kind}[] constant(0), s32[] constant(0)"
    return f"reduce({operands}), dimensions={axes}, to_apply=pick", arg_extremum(kind)


def error_of_sum(target, dims, axis, other=("copy(sum)", "")):
    entry = f"""x = f32{dims} parameter(0) positions = s32{dims} iota(), iota_dimension={axis}
      sum = reduce(x, f32[] constant(0)), dimensions={{{axis}}}, to_apply=add_f32
      other = {other[0]}
      r = tuple(sum, other)"""
    x = np.full(dims, 0.1, np.float32)
    total = fw.compile(program(entry, other[1]), target=target)(x)[0]
    return abs(total / x.sum(axis, np.float64) - 1).max()


@pytest.mark.parametrize(("dims", "axis"), [([8, 1 << 17], 1), ([1 << 17, 8], 0), ([300_007], 0), ([70, 1000], 1)])
def test_fusion_makes_no_sum_less_accurate(dims, axis):
    alone = error_of_sum("cpu", dims, axis)
    for kind in ("pred", "bf16", "c64", "in order"):
        assert error_of_sum("cpu", dims, axis, neighbour(kind, dims, {axis})) <= max(2 * alone, 2e-6), kind


def test_a_sum_beside_a_reduction_in_order_keeps_its_blocks(target):
    assert error_of_sum(target, [2, 6000], 1, neighbour("in order", [2, 6000], {1})) < 5e-6


@pytest.mark.parametrize("t", ["f32", "f16", "pred", "s8"])
def test_an_argmax_of_any_type_runs_in_lanes_and_finds_the_first(t):
    entry = f"""x = {t}[3,5000] parameter(0) at = s32[3,5000] iota(), iota_dimension=1
      r = reduce(x, at, {t}[] constant(0), s32[] constant(0)), dimensions={{1}}, to_apply=pick"""
    executable = fw.compile(program(entry, arg_extremum(t)))
    x = np.random.default_rng(0).choice([0, 1, np.nan if t[0] == "f" else 1], (3, 5000), p=[0.99, 0.007, 0.003])
    x = x.astype({"pred": "?", "s8": "i1", "f16": "f2", "f32": "f4"}[t])
    assert executable(x)[1].tolist() == x.argmax(1).tolist()
    assert "lanes" in executable.emit("loops")


def running(t, dims, axis, backwards=False, combiner=None, init=0):
    n = dims[axis]
    sizes = "x".join(str(n if each == axis else 1) for each in range(len(dims)))
    pads = "x".join(
        (f"0_{n - 1}" if backwards else f"{n - 1}_0") if each == axis else "0_0" for each in range(len(dims))
    )
    start = f"({init}, 0)" if t[0] == "c" else init
    root = f"reduce-window(x, {t}[] constant({start})), window={{size={sizes} pad={pads}}}"
    return program(f"x = {t}{dims} parameter(0) r = {root}, to_apply={'f' if combiner else f'add_{t}'}", combiner or "")


@pytest.mark.parametrize(
    ("t", "value", "dims", "axis", "backwards"),
    [
        ("f32", np.float32(0.3), [1 << 23], 0, False),
        ("c64", np.complex64(0.3 - 0.7j), [1 << 20], 0, True),
        ("f32", np.float32(0.3), [1 << 19, 5], 0, True),
    ],
)
def test_a_long_running_sum_stays_accurate(t, value, dims, axis, backwards):
    got = fw.compile(running(t, dims, axis, backwards))(np.full(dims, value))
    got = np.moveaxis(got, axis, -1)[..., :: -1 if backwards else 1]
    assert abs(got / (np.arange(1, dims[axis] + 1) * value.item()) - 1).max() < 1e-5


def test_a_running_sum_is_accurate_on_every_target(target):
    got = fw.compile(running("c64", [40_000], 0), target=target)(np.full(40_000, 0.3, np.complex64))
    assert abs(got / (np.arange(1, 40_001) * float(np.float32(0.3))) - 1).max() < 1e-5


def test_a_running_sum_keeps_infinities_and_never_falls():
    x = np.random.default_rng(0).choice([0, 0, 0.1, 1e3], 200_000).astype(np.float32)
    x[-1000] = np.inf
    got = fw.compile(running("f32", [x.size], 0))(x)
    assert (got[1:] >= got[:-1]).all() and np.isinf(got).sum() == 1000


def test_a_running_logaddexp_does_not_stop_growing():
    combiner = """f { a = f32[] parameter(0) b = f32[] parameter(1)
      sum = add(maximum(a, b), log-plus-one(exponential(subtract(minimum(a, b), maximum(a, b)))))
      same = compare(a, b), direction=EQ  r = select(and(same, not(is-finite(a))), a, sum) }"""
    text = running("f32", [1 << 20], 0, combiner=combiner, init="-inf")
    got = fw.compile(text)(np.zeros(1 << 20, np.float32))
    assert abs(got - np.log(np.arange(1, got.size + 1))).max() < 1e-4


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_an_associative_scan_that_adds_is_a_running_sum(target):
    step = "step { a = f32[2] parameter(0) b = f32[2] parameter(1) s = add(a, b) r = tuple(s, s) }"
    entry = """x = f32[2,99999] parameter(0) start = f32[2] parameter(1)
      r = scan(x, start), dimensions={1}, num_carries=1, is_reverse=true, is_associative=true, to_apply=step"""
    x, start = np.full((2, 99999), 0.3, np.float32), np.float32([0, 7])
    sums, total = fw.compile(program(entry, step), target=target)(x, start)
    np.testing.assert_allclose(sums[:, ::-1], x.cumsum(1, np.float64) + start[:, None], rtol=1e-5)
    assert total.tolist() == sums[:, 0].tolist()


def error_of_segment_sums(target, at, rows, width=1, t="f32"):
    """In units of the type's epsilon."""
    attrs = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
    text = program(f"""x = {t}[{rows},{width}] parameter(0) at = s32[{len(at)}] parameter(1)
      terms = {t}[{len(at)},{width}] parameter(2) r = scatter(x, at, terms), {attrs}, to_apply=add_{t}""")
    term = np.array(0.1, {"f32": "f4", "f64": "f8", "c64": "c8"}[t])
    sums = fw.compile(text, target=target)(
        np.zeros((rows, width), term.dtype), at.astype("i4"), np.full((len(at), width), term)
    )
    exact = np.bincount(at, minlength=rows)[:, None] * term.real.astype("f8")
    return (abs(np.asarray(sums) - exact) / np.maximum(exact, 1)).max() / np.finfo(term.dtype).eps


@pytest.mark.parametrize(
    ("spread", "rows", "width", "t"),
    [
        (lambda n: n % 4, 4, 1, "f32"),
        (lambda n: n >> 20, 2, 1, "f32"),
        (lambda n: np.where(n % 2, n >> 1, 0), 1 << 20, 1, "f32"),  # one busy element among many
        (lambda n: n[:150_001] % 3, 100_000, 8, "f32"),
        (lambda n: n[:500_001] % 3, 3, 1, "f64"),
        (lambda n: n[:500_001] % 3, 3, 1, "c64"),
    ],
)
def test_a_scatter_of_many_terms_stays_accurate(spread, rows, width, t):
    assert error_of_segment_sums("cpu", spread(np.arange(1 << 21)), rows, width, t) < 128


def test_a_scatter_is_accurate_on_every_target(target):
    assert error_of_segment_sums(target, np.arange(30_001) % 2, 2) < 128


def test_the_interpreter_judges_a_scatter_by_an_accurate_sum():
    assert error_of_segment_sums("interpreter", np.arange(30_001) % 2, 2) < 128


def test_a_busy_element_among_many_is_accurate_on_every_target(target):
    """The simulator runs all its threads in step, so that they have all added before the first sum is set aside."""
    bound = 15_000 / 8 if target == "cuda-sim" else 200
    assert error_of_segment_sums(target, np.arange(30_001) % 2, 5000, width=2) < bound


def test_equal_sums_in_a_loop_agree_whatever_else_their_loops_compute():
    step = """
    x = f32[40,416] get-tuple-element(s), index=1 zero = f32[] constant(0)
    light = reduce(x, zero), dimensions={1}, to_apply=add_f32
    spread = f32[40,416] broadcast(light), dimensions={0} y = multiply(x, spread) e = tanh(y)
    is_finite = is-finite(e) same = select(is_finite, x, e)
    heavy = reduce(same, zero), dimensions={1}, to_apply=add_f32
    apart = subtract(heavy, light) negated = negate(x) r = tuple(next, negated, apart)
    """
    entry = """
    x = f32[40,416] parameter(0) first = f32[40] parameter(1) i = s32[] constant(0) s = tuple(i, x, first)
    done = while(s), condition=test, body=body r = f32[40] get-tuple-element(done), index=2
    """
    text = program(entry, counted_loop("f32[40,416], f32[40]", 20, step))
    assert not fw.compile(text)(*arguments(text)).any()
