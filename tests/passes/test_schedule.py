"""Each path of the CPU schedule, at sizes that reach it and leave remainders."""

import re

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, program

import fusewright as fw


@pytest.mark.parametrize("dtype", ["f32", "f64", "s32", "bf16", "c64"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [(1, 700, 530), (530, 700, 1), (2, 50, 100), (67, 130, 35), (20, 5000, 24), (301, 90, 3)],
)
def test_dots(dtype, rows, depth, columns):
    x, y = f"x = {dtype}[{rows},{depth}] parameter(0)", f"y = {dtype}[{depth},{columns}] parameter(1)"
    checked(program(f"{x} {y} r = dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"))


@pytest.mark.parametrize("left", [0, 1])
@pytest.mark.parametrize("right", [0, 1])
def test_dots_of_transposed_operands_need_no_other_kernel(left, right):
    x, y = "x = f32[203,203] parameter(0)", "y = f32[203,203] parameter(1)"
    text = program(f"{x} {y} r = dot(x, y), lhs_contracting_dims={{{left}}}, rhs_contracting_dims={{{right}}}")
    assert len(checked(text).explain().kernels) == 1


@pytest.mark.parametrize(
    ("x", "kernel", "attributes"),
    [
        ("4,20,21,5", "3,3,5,35", "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"),
        ("4,5,20,37", "18,5,3,3", "window={size=3x3 stride=2x1}, dim_labels=bf01_oi01->bf01"),
        ("4,20,21,24", "3,3,1,24", "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=24"),
        ("16,22,22,5", "16,20,20,18", "window={size=20x20}, dim_labels=f01b_i01o->01bf"),
    ],
)
def test_convolutions(x, kernel, attributes):
    checked(program(f"x = f32[{x}] parameter(0) k = f32[{kernel}] parameter(1) r = convolution(x, k), {attributes}"))


@pytest.mark.parametrize(("dims", "axis"), [("3000001", 0), ("2,1500001", 1), ("1000003,3", 0), ("100003,20", 0)])
def test_long_sums_stay_accurate(dims, axis):
    text = program(
        f"x = f32[{dims}] parameter(0) r = reduce(x, f32[] constant(0)), dimensions={{{axis}}}, to_apply=add_f32"
    )
    checked(text, np.full([int(size) for size in dims.split(",")], 0.1, np.float32), tolerance=2e-5)


@pytest.mark.parametrize("size", [5, 100, 300_001])
def test_an_initial_value_counts_once(size):
    checked(
        program(f"x = s32[{size}] parameter(0) r = reduce(x, s32[] constant(9)), dimensions={{0}}, to_apply=add_s32")
    )


def test_a_combiner_that_we_do_not_know_runs_in_order():
    checked(program("x = s32[40,900] parameter(0) r = reduce(x, s32[] constant(0)), dimensions={1}, to_apply=sub_s32"))


ARGMAX = """
    best {
        a = f32[] parameter(0) i = s32[] parameter(1) b = f32[] parameter(2) j = s32[] parameter(3)
        greater = compare(a, b), direction=GT
        is_nan = compare(a, a), direction=NE
        equal = compare(a, b), direction=EQ
        earlier = compare(i, j), direction=LT
        keep = or(greater, is_nan)
        r = tuple(select(keep, a, b), select(or(keep, and(equal, earlier)), i, j))
    }
"""


@pytest.mark.parametrize("size", [37, 100_003])
@pytest.mark.parametrize("special", [5.0, np.nan])
def test_argmax_in_lanes_finds_the_first_of_equals(size, special):
    entry = f"""
        x = f32[{size}] parameter(0)
        i = s32[{size}] iota(), iota_dimension=0
        r = reduce(x, i, f32[] constant(-inf), s32[] constant(0)), dimensions={{0}}, to_apply=best
    """
    executable, x = fw.compile(program(entry, ARGMAX)), np.zeros(size, np.float32)
    x[[7, 8, 16, 32, size - 1]] = special
    assert executable(x)[1] == 7
    assert executable.explain().kernels[0].lanes > 1


def test_a_running_sum_takes_linear_time_and_stays_accurate():
    size = 3_000_000  # a window for each element would take hours
    window = f"window={{size={size} pad={size - 1}_0}}"
    text = program(f"x = f32[{size}] parameter(0) r = reduce-window(x, f32[] constant(0)), {window}, to_apply=add_f32")
    x = np.full(size, 0.1, np.float32)
    np.testing.assert_allclose(fw.compile(text)(x), np.cumsum(x, dtype=np.float64), rtol=2e-4)


def test_a_running_sum_from_another_value_counts_the_padding():
    checked(
        program(
            "x = s32[9] parameter(0) r = reduce-window(x, s32[] constant(2)), window={size=9 pad=8_0}, to_apply=add_s32"
        )
    )


LATER_FIRST_AMONG_EQUALS = """
    less = compare(a, b), direction=LT
    same = compare(a, b), direction=EQ
    later = compare(i, j), direction=GT
    r = or(less, and(same, later))
"""


def sorting(dtype, size, comparison):
    parameters = f"a = {dtype}[] parameter(0) b = {dtype}[] parameter(1) i = s32[] parameter(2) j = s32[] parameter(3)"
    entry = f"x = {dtype}[2,{size}] parameter(0) i = s32[2,{size}] iota(), iota_dimension=1"
    return program(
        f"{entry} r = sort(x, i), dimensions={{1}}, is_stable=true, to_apply=by", f"by {{ {parameters} {comparison} }}"
    )


@pytest.mark.parametrize("size", [2, 200, 1000, 20_000])
@pytest.mark.parametrize(
    ("dtype", "comparison"),
    [
        ("f32", "r = compare(a, b), direction=GT"),
        ("f64", "r = compare(a, b), direction=LT, type=TOTALORDER"),
        ("f32", "r = compare(a, b), direction=LT, order=TOTAL"),
        ("u8", "r = compare(a, b), direction=LT"),
        ("s32", "r = compare(abs(a), abs(b)), direction=LT"),
        ("s32", LATER_FIRST_AMONG_EQUALS),
    ],
)
def test_sorts_are_stable(size, dtype, comparison):
    checked(sorting(dtype, size, comparison))


@pytest.mark.parametrize(("size", "k"), [(5000, 7), (5000, 900), (30, 29)])
@pytest.mark.parametrize("largest", ["true", "false"])
def test_top_k(size, k, largest):
    text = program(f"x = f32[3,{size}] parameter(0) r = topk(x), k={k}, largest={largest}")
    checked(text, np.stack([np.arange(size), -np.arange(size), np.arange(size) % 5]).astype(np.float32))


@pytest.mark.parametrize("dtype", ["pred", "s16", "f32", "c128"])
@pytest.mark.parametrize(("dims", "order"), [("701,403", "1,0"), ("5,33,35,70", "0,3,1,2"), ("100003,3", "1,0")])
def test_transposes(dtype, dims, order):
    checked(program(f"x = {dtype}[{dims}] parameter(0) r = transpose(x), dimensions={{{order}}}"))


def test_a_large_pad_is_cut_into_pieces_that_need_no_mask():
    text = "x = f32[{}] parameter(0) r = pad(x, f32[] constant(1)), padding=2_1x1_3"
    assert "guarded" not in checked(program(text.format("600,500"))).emit("loops")
    assert "guarded" in checked(program(text.format("6,50"))).emit("loops")


@pytest.mark.parametrize(("rows", "streams"), [(4100, 4), (4099, 4), (4097, 4), (300, 1)])
def test_rows_from_memory_are_reduced_side_by_side_even_in_place(rows, streams):
    entry = f"""
        y = f32[{rows}] parameter(0) a = f32[{rows},256] parameter(1) x = f32[256] parameter(2)
        product = dot(a, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        r = add(y, product)
    """
    y, a, x = arguments(program(entry), whole=True)
    executable = fw.compile(program(entry), donate=0, threads=2)
    np.testing.assert_array_equal(executable(y.copy(), a, x), y + a @ x)
    assert executable.emit("loops").count("= reduce ") == streams


@pytest.mark.parametrize(("dims", "axis"), [("777,700", 0), ("3,1001,300", 1), ("530,6,100", 0)])
def test_wide_columns_are_reduced_a_few_rows_at_a_time(dims, axis):
    entry = f"x = s32[{dims}] parameter(0) r = reduce(x, s32[] constant(9)), dimensions={{{axis}}}, to_apply=add_s32"
    x = np.random.default_rng(0).integers(-1000, 1000, [int(size) for size in dims.split(",")], np.int32)
    assert reads_its_own_results(checked(program(entry), x))


def test_products_of_one_vector_share_their_sweeps():
    entry = """
        x = f32[523] parameter(0) a = f32[523,300] parameter(1) b = f32[523,300] parameter(2)
        first = dot(x, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        second = dot(x, b), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        r = tuple(first, second)
    """
    assert reads_its_own_results(checked(program(entry)))


def test_narrow_columns_are_reduced_in_registers():
    entry = "x = s32[9000,100] parameter(0) r = reduce(x, s32[] constant(9)), dimensions={0}, to_apply=add_s32"
    assert not reads_its_own_results(checked(program(entry)))


def reads_its_own_results(executable):
    kernel = executable.emit("loops").partition("\n\n")[0]
    return bool(set(re.findall(r"= (p\d+)\[", kernel)) & set(re.findall(r"(p\d+)\[[^]]*\] =", kernel)))


@pytest.mark.parametrize(("columns", "is_whole"), [(41, True), (73, False)])
def test_a_row_of_sums_stays_in_registers_if_it_fits(columns, is_whole):
    x, y = "x = f32[600] parameter(0)", f"y = f32[600,{columns}] parameter(1)"
    text = program(f"{x} {y} r = dot(x, y), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}")
    checked(text)
    widths = re.findall(r"lanes \w+ < (\d+)", fw.compile(text, arch="x86-64-v3").emit("loops"))
    assert (max(map(int, widths)) == columns) == is_whole


@pytest.mark.parametrize(("dtype", "batch", "rows"), [("f32", 1, 2), ("f32", 1, 13), ("s32", 3, 29), ("f64", 2, 7)])
def test_a_large_matrix_streams_past_a_few_rows(dtype, batch, rows):
    text = program(f"""
        c = {dtype}[{batch},{rows},2701] parameter(0)
        x = {dtype}[{batch},{rows},403] parameter(1)
        y = {dtype}[{batch},403,2701] parameter(2)
        product = dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
            lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
        r = add(c, product)
    """)
    c, x, y = arguments(text, whole=True)
    executable = fw.compile(text, donate=0, threads=3)
    np.testing.assert_array_equal(executable(c.copy(), x, y), c + x @ y)
    assert executable.explain().temporary_bytes < y.nbytes / 2


@pytest.mark.parametrize(("rows", "contracted"), [(1, 0), (1, 1), (5, 0)])
def test_streaming_gives_the_same_bits_for_any_number_of_threads(rows, contracted):
    operands = f"x = f32[{rows},1101] parameter(0) y = f32[1101,1101] parameter(1)"
    text = program(f"{operands} r = dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{contracted}}}")
    args = arguments(text)
    np.testing.assert_array_equal(fw.compile(text, threads=1)(*args), fw.compile(text, threads=5)(*args))


@pytest.mark.parametrize("join", ["or", "xor", "add"])
@pytest.mark.parametrize("use", ["select(c, t, x)", "select(c, y, t)", "maximum(t, x)"])
@pytest.mark.parametrize(("t", "size"), [("u32", 16), ("u64", 4)])
def test_merged_bits_are_selected_beside_one_of_their_sources(t, size, use, join):
    """LLVM gets this wrong for AVX-512, if it is let."""
    x, y, z = np.random.default_rng(0).integers(0, 1 << 32, (3, size), t.replace("u", "uint"))
    text = "".join(f"{name} = {t}[{size}] parameter({n})\n" for n, name in enumerate("xyz"))
    text += f"m = {t}[{size}] broadcast({t}[] constant(1234567)), dimensions={{}}\nc = compare(z, y), direction=LT\n"
    checked(program(f"{text}t = {join}(and(x, m), and(y, not(m)))\nr = {use}"), x, y, z)


@pytest.mark.parametrize(("columns", "is_across_rows"), [(5, True), (11, True), (640, False)])
def test_short_rows_that_keep_values_take_their_lanes_across_the_rows(columns, is_across_rows):
    text = program(f"""
        x = f32[3003,{columns}] parameter(0)
        e = sine(exponential(x))
        top = reduce(e, f32[] constant(-inf)), dimensions={{1}}, to_apply=max_f32
        tops = f32[3003,{columns}] broadcast(top), dimensions={{0}}
        r = reduce(exponential(subtract(e, tops)), f32[] constant(0)), dimensions={{1}}, to_apply=add_f32
    """)
    checked(text, tolerance=1e-5)
    reduces_across_lanes = "= reduce " in fw.compile(text, arch="x86-64-v3").emit("loops")
    assert reduces_across_lanes != is_across_rows


@pytest.mark.parametrize(
    ("root", "dims"),
    [("topk(x), k=40", "32,32000"), ("sort(x), dimensions={1}, to_apply=lt_f32", "3,70001")],
)
def test_a_few_long_rows_are_ordered_by_more_tasks_than_rows(root, dims):
    text = program(f"x = f32[{dims}] parameter(0)\nr = {root}")
    busiest = max(checked(text, threads=64).explain().kernels, key=lambda kernel: kernel.bytes_moved)
    assert busiest.tasks >= 63
    assert len(fw.compile(text, threads=2).explain().kernels) == 1


def test_a_few_rows_of_float_sums_keep_their_kernel_on_any_number_of_threads():
    """Stages on their own might take other lanes, and so add in another order."""
    text = program("""x = f32[8,20000] parameter(0) e = exponential(x)
      sums = reduce(e, f32[] constant(0)), dimensions={1}, to_apply=add_f32
      spread = f32[8,20000] broadcast(sums), dimensions={0} r = divide(e, spread)""")
    assert len({len(fw.compile(text, threads=threads).explain().kernels) for threads in (1, 64)}) == 1


@pytest.mark.parametrize("t", ["f32", "f64"])
@pytest.mark.parametrize("function", ["sine", "cosine"])
def test_one_angle_in_a_loop_has_the_bits_of_one_in_a_vector(function, t):
    x = np.array([0, -0.0, 1e-40, np.nan, np.inf, 1e30, 0.78, *np.linspace(-1, 1, 93)], {"f32": "f4", "f64": "f8"}[t])
    loop = counted_loop(
        f"{t}[100]",
        100,
        f"""x = {t}[100] get-tuple-element(s), index=1 angle = dynamic-slice(x, i), dynamic_slice_sizes={{1}}
        y = {function}(angle) all = dynamic-update-slice(x, y, i) r = tuple(next, all)""",
    )
    entry = f"x = {t}[100] parameter(0) start = tuple(s32[] constant(0), x) w = while(start), condition=test, body=body"
    text = program(f"{entry} each = get-tuple-element(w), index=1 all = {function}(x) r = tuple(each, all)", loop)
    each, together = fw.compile(text)(x)
    assert each.tobytes() == together.tobytes()


@pytest.mark.parametrize(("side", "is_scalar"), [(3, True), (8, False)])
def test_a_loop_keeps_tiny_matrices_in_scalars(side, is_scalar):
    matrix = f"s32[{side},{side}]"
    body = f"""m = {matrix} get-tuple-element(s), index=1
      square = dot(m, m), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}} r = tuple(next, square)"""
    entry = f"x = {matrix} parameter(0) start = tuple(s32[] constant(0), x) w = while(start), condition=test, body=body"
    (kernel,) = checked(program(entry, counted_loop(matrix, 3, body))).explain().kernels
    assert (kernel.lanes == 1) == is_scalar


@pytest.mark.parametrize("size", [10, 19, 23, 1003])
@pytest.mark.parametrize("donate", [(), (0,)])
def test_a_last_vector_steps_back_unless_the_loop_is_in_place(size, donate):
    text = program(f"x = f32[{size}] parameter(0) y = tanh(x) r = add(x, y)")
    (x,) = arguments(text)
    executable = fw.compile(text, donate=donate, arch="x86-64-v3")
    assert executable.emit("loops").count("tanh") == 1 + len(donate)
    np.testing.assert_allclose(fw.compile(text, donate=donate)(x.copy()), x + np.tanh(x), rtol=1e-6)


@pytest.mark.parametrize("trips", [5, 500])
@pytest.mark.parametrize("gives_both", [False, True])
def test_a_small_loop_polls_only_if_long_and_stores_only_what_is_read(trips, gives_both):
    body = """
        a = s32[3] get-tuple-element(s), index=1
        b = s32[3] get-tuple-element(s), index=2
        sum = add(a, b)
        r = tuple(next, b, sum)
    """
    entry = f"""
        x = s32[3] parameter(0)
        start = tuple(s32[] constant(0), x, x)
        w = while(start), condition=test, body=body
        a = get-tuple-element(w), index=1
        b = get-tuple-element(w), index=2
        r = tuple({"a, b" if gives_both else "a"})
    """
    loops = checked(program(entry, counted_loop("s32[3], s32[3]", trips, body))).emit("loops")
    assert ("perhaps for ever" in loops) == (trips == 500)
    assert "pred[1]" not in loops  # the test's result is used where it is made
    assert len(re.findall(r"p\d+\[.*\] = ", loops)) == 1 + gives_both


@pytest.mark.parametrize(
    "joined",
    ["concatenate(x, x), dimensions={0}", "pad(x, f32[] constant(1)), padding=1_1999x0_0"],
    ids=["join", "pad"],
)
def test_threads_have_rows_of_their_own_in_each_piece_of_a_loop_that_is_cut(joined):
    text = program(f"""x = f32[2000,64] parameter(0) j = {joined} e = exponential(j)
        s = reduce(e, f32[] constant(0)), dimensions={{1}}, to_apply=add_f32
        b = f32[4000,64] broadcast(s), dimensions={{0}} r = divide(e, b)""")
    checked(text, tolerance=1e-6, threads=4)


@pytest.mark.parametrize(("size", "is_one_chain", "lanes"), [(4099, True, 32), (4099, False, 16), (1008, True, 16)])
def test_a_long_formula_takes_more_registers_if_each_op_waits_for_the_last(size, is_one_chain, lanes):
    lines = [f"t0 = f32[{size}] parameter(0)", "y0 = tanh(t0)"]
    for n in range(1, 17):
        lines.append(f"t{n} = sine(add({f'y{n - 1}' if is_one_chain else 't0'}, broadcast(f32[] constant({n}))))")
        lines.append(f"y{n} = maximum(negate(y{n - 1}), t{n})")
    text = program(" ".join(lines).replace("broadcast(", f"f32[{size}] broadcast("))
    checked(text, tolerance=1e-5)
    assert fw.compile(text, arch="x86-64-v3").explain().kernels[0].lanes == lanes


@pytest.mark.parametrize(
    "rows",
    [
        "dot(f32[5003,16] parameter(0), f32[16,64] parameter(1)), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "concatenate(f32[9000,9] parameter(0), f32[9000,9] parameter(1)), dimensions={0}",
    ],
    ids=["remainder", "cut"],
)
def test_threads_have_scratch_of_their_own_in_each_copy_of_a_loop_that_sorts(rows):
    less = "less { a = f32[] parameter(0) b = f32[] parameter(1) r = compare(a, b), direction=LT }"
    checked(program(f"x = {rows} r = sort(x), dimensions={{1}}, to_apply=less", less), threads=4)


def test_threads_have_scratch_of_their_own_in_each_piece_of_a_transform():
    text = program("""x = c64[2,64,1000,3] parameter(0) turned = transpose(x), dimensions={0,3,1,2}
        r = fft(turned), fft_type=FFT, fft_length={64,1000}""")
    checked(text, tolerance=1e-5, threads=4)


def test_a_remainder_of_one_tile_passes_its_rows_on_from_stage_to_stage():
    product = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    text = program(f"""z = dot(s32[5003,16] parameter(0), s32[16,256] parameter(1)), {product}
        most = reduce(z, s32[] constant(0)), dimensions={{1}}, to_apply=max_s32
        spread = s32[5003,256] broadcast(most), dimensions={{0}}
        r = dot(subtract(z, spread), s32[256,256] parameter(2)), {product}""")
    checked(text, threads=4)
