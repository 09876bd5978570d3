"""Programs cost what their work needs. Bytes and operations are counted, and nothing is timed."""

import ctypes
import platform

import ml_dtypes
import numpy as np
import pytest
from programs import arguments, checked, program

import fusewright as fw
from fusewright.ir.kernel.analysis import work
from fusewright.passes.schedule.cpu import sorting

TARGETS = ["cpu", "cuda-sim"]


def operations(text, target):
    return sum(kernel.flops for kernel in fw.compile(text, target=target).explain().kernels)


def windows(dims, window, combiner="add", t="f32", init=0, operand="x"):
    root = f"reduce-window({operand}, init), window={{{window}}}, to_apply={combiner}_{t}"
    return program(f"x = {t}{dims} parameter(0) init = {t}[] constant({init}) r = {root}")


@pytest.mark.parametrize("target", TARGETS)
def test_a_sliding_window_does_not_cost_its_width(target):
    narrow, wide = (operations(windows([100_000], f"size={size}"), target) for size in (100, 5000))
    assert wide < 1.5 * narrow < 30 * 100_000


@pytest.mark.parametrize(
    "text",
    [
        windows([3, 500], "size=1x45 pad=0_0x7_30", "max", init="-inf"),
        windows([300, 9], "size=64x1 stride=2x1 rhs_dilate=3x1", "min", "s32", init=2),
        windows([60, 70], "size=25x30 pad=2_3x29_0", init=2),
        windows([50, 60], "size=50x60 pad=49_0x0_59", t="s32"),
        windows([90], "size=50 lhs_dilate=2", t="bf16"),
    ],
    ids=["padded", "dilated", "with an initial value", "summed area", "narrow"],
)
def test_wide_windows_agree_with_the_interpreter(text):
    checked(text)


def test_an_infinity_reaches_only_the_windows_that_hold_it():
    x = np.ones(1000, np.float32)
    x[500] = np.inf
    assert np.isinf(checked(windows([1000], "size=100"), x)(x)).sum() == 100


@pytest.mark.parametrize("target", TARGETS)
def test_a_running_sum_written_as_a_pad_and_a_window_is_linear(target):
    entry = """x = f32[30000] parameter(0) padded = pad(x, f32[] convert(s32[] constant(0))), padding=29999_0
      r = reduce-window(padded, f32[] constant(0)), window={size=30000}, to_apply=add_f32"""
    assert operations(program(entry), target) == operations(windows([30000], "size=30000 pad=29999_0"), target)


def top_k(t, dims, k, largest="true"):
    return program(f"x = {t}{dims} parameter(0) r = topk(x), k={k}, largest={largest}")


@pytest.mark.parametrize(
    ("t", "dims", "k", "largest"),
    [("f32", [3, 20_011], 17, "true"), ("s32", [2, 3000], 129, "false"), ("u8", [4, 700], 40, "true")],
)
def test_top_k_of_sorted_rows_ties_and_extremes(t, dims, k, largest):
    dtype, random = {"f32": np.float32, "s32": np.int32, "u8": np.uint8}[t], np.random.default_rng(0)
    ends = [np.nan, -np.nan, -0.0, 0] if t == "f32" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    executable, reference = (fw.compile(top_k(t, dims, k, largest), target=name) for name in ("cpu", "interpreter"))
    noise = random.integers(0, 200, dims).astype(dtype)
    rare = [np.where(random.random(dims) < 0.002, noise, dtype(end)) for end in ends]
    for x in (noise, np.sort(noise), -np.sort(noise), *rare):
        assert [y.tobytes() for y in executable(x)] == [y.tobytes() for y in reference(x)]


def test_top_k_has_no_threshold_in_k_and_no_loop_that_the_data_decides(monkeypatch):
    expanded, expand = [], sorting._Expander.run
    monkeypatch.setattr(sorting._Expander, "run", lambda *args: expanded.append(expand(*args)) or expanded[-1])
    costs = []
    for k in (128, 129, 257):
        assert "repeat" not in fw.compile(top_k("f32", [4, 32768], k), cache=False).emit("loops")
        costs.append(work(expanded[-1]))
    assert costs[2] < 1.2 * costs[1] < 1.21 * costs[0]


@pytest.mark.parametrize("target", TARGETS)
def test_top_k_keeps_no_copy_of_a_long_row(target):
    assert fw.compile(top_k("f32", [4_000_000], 50), target=target).explain().temporary_bytes < 1 << 20


def test_tasks_share_the_sort_of_one_long_row():
    order = "order { a = f32[] parameter(0) b = f32[] parameter(1) c = s32[] parameter(2) d = s32[] parameter(3)"
    entry = "x = f32[70001] parameter(0) i = s32[70001] iota(), iota_dimension=0"
    text = program(
        f"{entry} r = sort(x, i), dimensions={{0}}, is_stable=true, to_apply=order",
        f"{order} r = compare(a, b), direction=LT }}",
    )
    x = np.random.default_rng(0).integers(-999, 999, 70001).astype(np.float32) / 7
    executable = fw.compile(text, threads=5)
    assert np.array_equal(executable(x)[1], np.argsort(x, kind="stable"))
    assert sum(kernel.tasks == 5 for kernel in executable.explain().kernels) >= 6


def scattered(count, width, updates, t="f32", rows=50):
    """Adds rows of `updates`, which may use the places `at`, into `x`."""
    return program(f"""x = {t}[{rows},{width}] parameter(0) at = s32[{count},1] parameter(1) {updates}
      r = scatter(x, at, updates), update_window_dims={{1}}, inserted_window_dims={{0}},
        scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=add_{t}""")


def messages(count, dot):
    return f"""w = f32[{dot[0]}] parameter(2) table = f32[50,256] parameter(3)
      rows = f32[{count},256] gather(table, at), offset_dims={{1}},
        collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,256}}
      updates = dot(rows, w), {dot[1]}"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_product_that_sums_nothing_is_not_stored_for_a_scatter(target):
    text = scattered(60_000, 256, messages(60_000, (60_000, "lhs_batch_dims={0}, rhs_batch_dims={0}")))
    assert fw.compile(text, target=target).explain().temporary_bytes < 4 << 20  # of 61 MB of updates


def test_a_matrix_product_is_scattered_a_block_at_a_time():
    text = scattered(20_011, 256, messages(20_011, ("256,256", "lhs_contracting_dims={1}, rhs_contracting_dims={0}")))
    assert checked(text, threads=2).explain().temporary_bytes < 6 << 20


def test_a_scatter_sums_narrow_floats_in_f32():
    text, dtype = scattered(4096, 2, "updates = bf16[4096,2] parameter(2)", "bf16"), ml_dtypes.bfloat16
    total = fw.compile(text)(np.zeros((50, 2), dtype), np.zeros((4096, 1), "i4"), np.ones((4096, 2), dtype))
    assert total[0].tolist() == [4096, 4096]


def after_exp(root, t="f32"):
    return program(f"""x = {t}[8,512] parameter(0) e = exponential(x)
      sums = reduce(e, {t}[] constant(0)), dimensions={{1}}, to_apply=add_{t}
      spread = {t}[8,512] broadcast(sums), dimensions={{0}} shares = divide(e, spread)
      ones = {t}[512,9] broadcast({t}[] constant(1)) r = {root}""")


def spread_scores(dtype):
    lowest = np.log(np.finfo(dtype).smallest_subnormal)
    return np.tile(np.append(np.linspace(lowest - 5, lowest + 60, 509), [0, 0.3, -np.inf]), (8, 1)).astype(dtype)


def underflows(executable, x):
    """Does any arithmetic round a result to a subnormal? The processor keeps a flag."""
    library, flag = ctypes.CDLL("libm.so.6"), 16 if platform.machine() == "x86_64" else 8
    library.feclearexcept(flag)
    executable(x)
    return bool(library.fetestexcept(flag))


@pytest.mark.skipif(platform.system() != "Linux", reason="reads the flags through glibc")
@pytest.mark.parametrize(("t", "dtype"), [("f32", np.float32), ("f64", np.float64)])
def test_a_softmax_keeps_subnormals_that_no_arithmetic_makes(t, dtype):
    text, x = after_exp("tuple(e, shares)", t), spread_scores(dtype)
    executable, plain = (fw.compile(text, threads=1, without=names) for names in ([], ["avoid-subnormals"]))
    for got, wanted in zip(executable(x), fw.compile(text, target="interpreter")(x)):
        np.testing.assert_array_max_ulp(got, wanted, 3)
    assert underflows(plain, x)
    assert not underflows(executable, x) or "vfmadd" not in executable.emit("asm")


@pytest.mark.parametrize(("t", "dtype"), [("f32", np.float32), ("f64", np.float64)])
@pytest.mark.parametrize("root", ["copy(e)", "copy(sums)"])
@pytest.mark.parametrize(("combiner", "start"), [("max", "-inf"), ("min", "inf")])
def test_an_exponential_of_a_row_less_its_extreme_keeps_its_range(t, dtype, root, combiner, start):
    less = f"""extreme = reduce(x, {t}[] constant({start})), dimensions={{1}}, to_apply={combiner}_{t}
      each = {t}[8,512] broadcast(extreme), dimensions={{0}} less = subtract(x, each) e = exponential(less)"""
    text = program(f"""x = {t}[8,512] parameter(0) {less}
      sums = reduce(e, {t}[] constant(0)), dimensions={{1}}, to_apply=add_{t} r = {root}""")
    x = spread_scores(dtype)
    x[1, 7], x[2, 9], x[3, -1], x[4] = np.nan, np.inf, 1, -np.inf
    got, wanted = (fw.compile(text, target=target)(x) for target in ("cpu", "interpreter"))
    np.testing.assert_allclose(got, wanted, rtol=16 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)


def test_a_sigmoid_spares_its_exponential_the_subnormals_that_a_tiny_term_would_show():
    def plus(term):
        return fw.compile(after_exp(f"add(e, f32[8,512] broadcast(f32[] constant({term})))"))

    x = np.full((8, 512), -95, np.float32)
    assert "exp_or_zero" in plus(1).emit("loops") and (plus(1)(x) == 1).all()
    assert (plus(2e-38)(x) > np.float32(2e-38)).all()


def test_only_what_sums_and_dots_alone_read_counts_as_zero():
    x = np.full((8, 512), -95, np.float32)
    assert not fw.compile(after_exp("copy(sums)"))(x).any()
    assert not fw.compile(after_exp("dot(e, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0}"))(x).any()
    assert fw.compile(after_exp("tuple(sums, e)"))(x)[0].all()
    assert (fw.compile(after_exp("copy(shares)"))(x) == 1 / 512).all()


def routed(size, dims="[40,90]"):
    """The gradient of the maxima of windows."""
    select = "ge { a = f32[] parameter(0) b = f32[] parameter(1) r = compare(a, b), direction=GE }"
    window = f"window={{size={size} pad=0_0x3_4}}"
    entry = f"""x = f32{dims} parameter(0) zero = f32[] constant(0)
      source = reduce-window(x, zero), {window}, to_apply=max_f32
      r = select-and-scatter(x, source, zero), {window}, select=ge, scatter=add_f32"""
    return program(entry, select)


def test_the_gradient_of_a_sliding_maximum_does_not_cost_its_width():
    checked(routed("23x29"))
    narrow, wide = (fw.compile(routed(f"1x{size}", "[1,9000]")).emit("loops") for size in (104, 2000))
    assert narrow.count("\n") == wide.count("\n") and "< 2000" not in wide


CENTRED_PRODUCT = """x = f32[{rows},64] parameter(0) w = f32[64,64] parameter(1) at = s32[] parameter(2)
  product = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  rows = f32[{rows},64] iota(), iota_dimension=0  terms = add(product, rows)
  sums = reduce(terms, f32[] constant(0)), dimensions={{1}}, to_apply=add_f32
  spread = f32[{rows},64] broadcast(sums), dimensions={{0}}  y = subtract(terms, spread)
  part = {part} r = tuple(part{more})"""


@pytest.mark.parametrize(
    "part", ["slice(y), slice={[70:72], [1:64:2]}", "dynamic-slice(y, at, at), dynamic_slice_sizes={2,9}"]
)
def test_only_the_rows_that_a_slice_reads_are_computed(part):
    short, long, seen = (
        program(CENTRED_PRODUCT.format(rows=rows, part=part, more=more))
        for rows, more in ((100, ""), (1000, ""), (1000, ", product"))
    )
    x, w, _ = arguments(short, whole=True)
    executable, reference = fw.compile(short), fw.compile(short, target="interpreter")
    for at in np.int32([-5, 17, 2**31 - 1]):
        assert np.array_equal(executable(x, w, at), reference(x, w, at))
    assert operations(short, "cpu") == operations(long, "cpu") < operations(seen, "cpu") / 50


def sorted_pairs(order, root):
    parameters = "a = f32[] parameter(0) b = f32[] parameter(1) c = s32[] parameter(2) d = s32[] parameter(3)"
    entry = f"""x = f32[300,3] parameter(0) y = s32[300,3] parameter(1)
      both = sort(x, y), dimensions={{0}}, is_stable=true, to_apply=order
      second = get-tuple-element(both), index=1  turned = reverse(second), dimensions={{0}}  r = {root}"""
    return program(entry, f"order {{ {parameters} less = compare(a, b), direction=LT {order} }}")


@pytest.mark.parametrize(
    ("root", "selects"),
    [
        ("slice(second), slice={[2:9], [0:3]}", True),
        ("slice(second), slice={[290:300], [1:2]}", True),
        ("slice(turned), slice={[0:30], [0:3]}", True),
        ("slice(second), slice={[140:150], [0:3]}", False),
    ],
)
def test_the_first_or_last_few_of_a_sort_are_selected(root, selects):
    text = sorted_pairs("", root)
    x, y = arguments(text, whole=True)
    assert ("topk" in checked(text, x * y.astype("f4"), y).emit("hlo")) == selects


def test_a_sort_by_two_keys_makes_no_comparisons():
    order = "same = compare(a, b), direction=EQ  rest = compare(c, d), direction=GT  r = or(less, and(same, rest))"
    assert "repeat" not in checked(sorted_pairs(order, "copy(both)")).emit("loops")
