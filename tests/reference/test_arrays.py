"""Ops on whole arrays, against NumPy or loops that follow the definition."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fusewright.reference.graph.reductions import ONE_BY_ONE


def combiner(root, dtype="s64"):
    return f"f {{ a = {dtype}[] parameter(0) b = {dtype}[] parameter(1) r = {root} }}"


def noise(*dims, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, dims)


LAST_NONZERO = combiner("select(pred[] convert(b), b, a)")  # associative, but not commutative
X = np.arange(12).reshape(3, 4)


@pytest.mark.parametrize(
    ("operation", "want"),
    [
        ("s64[4,2,3] broadcast(x), dimensions={2,0}", np.stack([X.T, X.T], 1)),
        ("s64[4,3]{0,1} bitcast(x)", X.T),
        ("s64[12] bitcast(s64[3,4]{0,1} copy(x))", X.T.ravel()),
        ("s64[12] reshape(s64[3,4]{0,1} copy(x))", X.ravel()),
        ("s32[3,4,2] bitcast-convert(x)", np.stack([X, 0 * X], -1)),
        ("s64[3,4] bitcast-convert(u4[3,4,16] bitcast-convert(negate(x)))", -X),
        ("pad(x, low), padding=-2_0x-3_1_1", [[-1, 10, -1, 11, -1]]),
        ("pad(x, low), padding=-5_3x0_-3", [[-1]]),
        ("dynamic-slice(x, high, low), dynamic_slice_sizes={2,1}", [[4], [8]]),
        ("dynamic-update-slice(x, s64[1,1] reshape(low), high, high)", np.where(X == 11, -1, X)),
        ("f16[2,3] iota(), iota_dimension=0", [[0, 0, 0], [1, 1, 1]]),
    ],
)
def test_movement(evaluate, operation, want):
    assert_array_equal(evaluate(operation, x=X, low=-1, high=2**40), want)


def test_gather_clamps_in_the_index_type_and_pairs_batches(evaluate):
    x, i = noise(5, 3, 2), np.array([[0, 2**64 - 1], [4, 5], [2, 1]], np.uint64)
    got = evaluate(
        "gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, operand_batching_dims={1},"
        " start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1,2}",
        x=x,
        i=i,
    )
    assert_array_equal(got, x[np.minimum(i, 4), np.arange(3)[:, None]].transpose(0, 2, 1))


@pytest.mark.parametrize(("root", "want"), [("add(a, b)", [4, 7, 4, 1]), ("subtract(b, a)", [2, 3, 2, 1])])
def test_scatter_goes_in_order_and_drops_whole_windows(evaluate, root, want):
    got = evaluate(
        "scatter(x, i, u), update_window_dims={1}, inserted_window_dims={}, scatter_dims_to_operand_dims={0},"
        " index_vector_dim=1, to_apply=f",
        uses=combiner(root),
        x=[1, 1, 1, 1],
        i=[1, 3, -1, 0],
        u=[[2, 3], [50, 50], [50, 50], [3, 4]],
    )
    assert got.tolist() == want


def reduce(evaluate, uses, x, initial, axes="0"):
    return evaluate(f"reduce(x, z), dimensions={{{axes}}}, to_apply=f", uses=uses, x=x, z=x.dtype.type(initial))


def test_a_sum_rounds_once_and_takes_its_initial_value_once(evaluate):
    assert reduce(evaluate, combiner("add(a, b)", "bf16"), np.ones(1016, ml_dtypes.bfloat16), 8) == 1024
    assert_array_equal(
        reduce(evaluate, combiner("add(b, a)"), noise(3, 4, 5), 7, "2,0"), noise(3, 4, 5).sum((0, 2)) + 7
    )
    assert_array_equal(reduce(evaluate, combiner("add(a, b)"), noise(0, 2), 7), [7, 7])
    assert np.signbit(reduce(evaluate, combiner("add(a, b)", "f64"), np.full(200, -0.0), -0.0))


def test_a_reduced_extreme_orders_zeros_and_keeps_nan(evaluate):
    x = np.float32([[-0.0, 0.0, 1, np.nan], [0.0, -0.0, -np.nan, 1]])
    assert str(reduce(evaluate, combiner("maximum(a, b)", "f32"), x, -np.inf).tolist()) == "[0.0, 0.0, nan, nan]"
    assert str(reduce(evaluate, combiner("minimum(a, b)", "f32"), x, np.inf).tolist()) == "[-0.0, -0.0, nan, nan]"


def test_an_unknown_combiner_keeps_the_order(evaluate):
    assert reduce(evaluate, combiner("add(add(a, a), b)"), np.array([1, 0, 1, 1]), 1) == 0b11011
    x = np.arange(5 * ONE_BY_ONE + 3)[:, None] * np.ones(3, int)
    x[100:, 0] = x[-1, 1] = 0
    assert reduce(evaluate, LAST_NONZERO, x, 0).tolist() == [99, len(x) - 2, len(x) - 1]


def test_a_combiner_with_arrays_inside_runs_for_each_element(evaluate):
    uses = combiner(
        "s64[] dot(s64[2] broadcast(a), s64[2] broadcast(b)), lhs_contracting_dims={0}, rhs_contracting_dims={0}"
    )
    assert_array_equal(evaluate("map(x, x), to_apply=f", uses=uses, x=X), 2 * X * X)


@pytest.mark.parametrize("root", ["add(a, b)", "add(negate(negate(a)), b)"])
def test_reduce_window(evaluate, root):
    x = noise(6, 7)
    spread = np.zeros((11, 7), int)
    spread[::2] = x
    padded = np.pad(spread, [(2, 0), (0, 3)])[:, 1:]
    want = [[padded[i : i + 5, j : j + 5 : 2].sum() for j in range(5)] for i in range(0, 9, 2)]
    window = "size=5x3 stride=2x1 pad=2_0x-1_3 lhs_dilate=2x1 rhs_dilate=1x2"
    got = evaluate(f"reduce-window(x, z), window={{{window}}}, to_apply=f", uses=combiner(root), x=x, z=0)
    assert_array_equal(got, want)


def test_cumulative_windows(evaluate):
    x = noise(50_001)
    operation = "reduce-window(x, z), window={size=50001 pad=50000_0}, to_apply=f"
    assert_array_equal(evaluate(operation, uses=combiner("add(a, b)"), x=x, z=0), x.cumsum())
    want = list(itertools.accumulate(x, lambda a, b: b or a))
    assert_array_equal(evaluate(operation, uses=LAST_NONZERO, x=x, z=0), want)


def test_select_and_scatter_takes_the_first_of_ties_and_never_padding(evaluate):
    uses = combiner("add(a, b)") + combiner("compare(a, b), direction=GE").replace("f {", "pick {")
    operation = "select-and-scatter(x, source, z), window={size=2 pad=2_0}, select=pick, scatter=f"
    assert evaluate(operation, uses=uses, x=[-3, -3, -5], source=[1, 2, 4, 8], z=0).tolist() == [6, 8, 0]


@pytest.mark.parametrize("length", [0, 1, 2, 7, 64, 100])
def test_sort_is_stable(evaluate, length):
    uses = """f { a = s64[] parameter(0) b = s64[] parameter(1) c = s64[] parameter(2) d = s64[] parameter(3)
                  r = compare(a, b), direction=GT }"""
    x = noise(length, 3)
    keys, order = evaluate("sort(x, i), dimensions={0}, to_apply=f", uses=uses, x=x, i=np.indices(x.shape)[0])
    assert_array_equal(order, np.argsort(-x, axis=0, kind="stable"))
    assert_array_equal(keys, -np.sort(-x, axis=0))


def test_sort_loses_nothing_when_the_comparator_is_no_order(evaluate):
    x = np.where(noise(99) > 4, np.nan, noise(99, seed=1))
    got = evaluate("sort(x), dimensions={0}, to_apply=f", uses=combiner("compare(a, b), direction=LT", "f64"), x=x)
    assert_array_equal(np.sort(got), np.sort(x))


def test_topk_uses_the_total_order_and_then_the_index(evaluate):
    x = [-0.0, 0.0, np.nan, 0.0, -1]
    assert evaluate("topk(x), k=3", x=x)[1].tolist() == [2, 1, 3]
    assert evaluate("topk(x), k=3, largest=false", x=x)[1].tolist() == [4, 0, 1]


def test_dot_pairs_axes_in_the_order_given_and_widens_first(evaluate):
    x, y = np.int8(14 * noise(2, 3, 4, 5)), np.int8(14 * noise(5, 6, 3, 2))
    dims = "lhs_batch_dims={3}, rhs_batch_dims={0}, lhs_contracting_dims={1,0}, rhs_contracting_dims={2,3}"
    assert_array_equal(
        evaluate(f"s32[5,4,6] dot(x, y), {dims}", x=x, y=y), np.einsum("lkib,bjkl->bij", x, y, dtype=int)
    )


def test_ragged_dot(evaluate):
    x, y = noise(5, 3), noise(2, 3, 4)
    dims = "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}"
    got = evaluate(f"ragged-dot(x, y, sizes), {dims}", x=x, y=y, sizes=[1, 3])
    assert_array_equal(got, np.vstack([x[:1] @ y[0], x[1:4] @ y[1], np.zeros(4)]))
    dims = "lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}"
    assert_array_equal(
        evaluate(f"ragged-dot(x, x, sizes), {dims}", x=x, sizes=[1, 3]), [x[:1].T @ x[:1], x[1:4].T @ x[1:4]]
    )


@pytest.mark.parametrize(("feature_groups", "batch_groups"), [(1, 1), (2, 1), (1, 2)])
def test_convolution(evaluate, feature_groups, batch_groups):
    depth, batch = 4 // feature_groups, 4 // batch_groups
    x, kernel = noise(4, 4, 7), noise(6, depth, 3, seed=1)
    want = np.zeros((3, batch, 6), int)
    for place, item, output in np.ndindex(want.shape):
        group = output * feature_groups * batch_groups // 6
        image = x[group * batch + item] if batch_groups > 1 else x[item, group * depth :][:depth]
        want[place, item, output] = (
            np.pad(image, [(0, 0), (1, 0)])[:, 2 * place :][:, :3] * kernel[output, :, ::-1]
        ).sum()
    got = evaluate(
        "convolution(x, k), window={size=3 stride=2 pad=1_0 rhs_reversal=1}, dim_labels=bf0_oi0->0bf,"
        f" feature_group_count={feature_groups}, batch_group_count={batch_groups}",
        x=x,
        k=kernel,
    )
    assert_array_equal(got, want)


@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
@pytest.mark.parametrize(("left", "lower"), list(itertools.product([True, False], repeat=2)))
def test_triangular_solve(evaluate, left, lower, transpose):
    a, b = noise(3, 3) + 1j * noise(3, 3, seed=1), noise(3, 3, seed=2) + 0j
    x = evaluate(f"triangular-solve(a, b), left_side={left}, lower={lower}, transpose_a={transpose}", a=a, b=b)
    a = np.tril(a) if lower else np.triu(a)
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.T, "ADJOINT": a.T.conj()}[transpose]
    assert_allclose(a @ x if left else x @ a, b, atol=1e-11)


def test_cholesky_reads_one_triangle_and_fails_for_each_matrix_alone(evaluate):
    got = evaluate("cholesky(a), lower=true", a=[[[4.0, 99], [2, 10]], [[1, 2], [2, 1]]])
    assert_array_equal(got, [[[2, 0], [1, 3]], np.full((2, 2), np.nan)])


def test_fft(evaluate):
    x = noise(2, 5).astype(float)
    spectrum = evaluate("fft(x), fft_type=RFFT, fft_length={5}", x=x)
    assert_allclose(spectrum, x @ np.exp(-2j * np.pi / 5 * np.outer(range(5), range(3))), atol=1e-12)
    assert_allclose(evaluate("fft(x), fft_type=IRFFT, fft_length={5}", x=spectrum), x, atol=1e-12)


def test_batch_norm_and_its_gradient(evaluate):
    x, weights, direction = (noise(5, 2, seed=seed).astype(float) for seed in range(3))
    scale, tail = np.array([2.0, -3]), "epsilon=0.5, feature_index=1"

    def train(x):
        return evaluate(f"batch-norm-training(x, s, s), {tail}", x=x, s=scale)

    y, mean, variance = train(x)
    assert_allclose(y, (x - x.mean(0)) / np.sqrt(x.var(0) + 0.5) * scale + scale)
    given = {"x": x, "s": scale, "m": mean, "v": variance}
    assert_allclose(evaluate(f"batch-norm-inference(x, s, s, m, v), {tail}", **given), y)
    of_x, _, _ = evaluate(f"batch-norm-grad(x, s, m, v, g), {tail}", **given, g=weights)
    slope = ((train(x + 1e-7 * direction)[0] - y) * weights).sum() / 1e-7
    assert_allclose((of_x * direction).sum(), slope, rtol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "want"),
    [("three_fry", [0x6B200159, 0x99BA4EFE]), ("philox", [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])],
)
def test_random_bits_give_the_known_answers_for_a_zero_key(evaluate, algorithm, want):
    operation = f"(u64[2], u32[{len(want)}]) rng-bit-generator(s), algorithm=rng_{algorithm}"
    state, bits = evaluate(operation, s=np.zeros(2, np.uint64))
    assert (state.tolist(), bits.tolist()) == ([0, 1], want)
