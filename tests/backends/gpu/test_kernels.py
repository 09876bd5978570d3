"""Each way that the schedule lays a kernel out: its values, and that it is used only where it pays."""

import re
from dataclasses import replace

import numpy as np
import pytest
from backends.gpu.targets import need_subnormals
from programs import checked, counted_loop, kernel_count, program, steps

import fusewright as fw
from fusewright.backends.gpu.compilation import GpuCompilation


def features(executable):
    loops = executable.emit("loops")
    return {word for word in ("shuffle", "shared", "barrier", "accumulate") if re.search(rf"\b{word}\b", loops)}


def on_nvidia(text):
    """The sizes of teams follow those of the device, which for Vulkan could be any."""
    return fw.compile(text, target="cuda", arch="sm_90", cache=False)


@pytest.fixture
def small_device(monkeypatch):
    """On which a few thousand elements are many."""
    real = GpuCompilation.__init__

    def initialize(self, module, options, target, watch):
        real(self, module, options, replace(target, resident_threads=256), watch)

    monkeypatch.setattr(GpuCompilation, "__init__", initialize)


def reduction(shape, dimensions, combiner="add", init=1):
    t = shape.partition("[")[0]
    return program(
        f"x = {shape} parameter(0)\nr = reduce(x, {t}[] constant({init})), dimensions={{{dimensions}}},"
        f" to_apply={combiner}_{t}"
    )


EVERYTHING = {"shuffle", "shared", "barrier"}


@pytest.mark.parametrize(
    ("shape", "dimensions", "used", "kernels"),
    [
        ("f32[1001,3]", "1", set(), 1),
        ("f32[1001,60]", "1", {"shuffle"}, 1),
        ("f32[37,1000]", "1", EVERYTHING, 1),
        ("f64[3,70001]", "1", EVERYTHING, 2),
        ("f32[300,70]", "0", {"shared", "barrier"}, 1),
        ("s8[20011,5]", "0", EVERYTHING, 2),
        ("s64[5,200,7]", "1", {"shared", "barrier"}, 1),
        ("f32[777]", "0", EVERYTHING, 1),
        ("f32[301,401]", "0,1", EVERYTHING, 2),
    ],
)
def test_reductions(target, shape, dimensions, used, kernels):
    checked(reduction(shape, dimensions), target=target)
    executable = on_nvidia(reduction(shape, dimensions))
    assert (features(executable), kernel_count(executable)) == (used, kernels)


def test_a_nan_survives_a_maximum_across_threads(target):
    x = np.zeros((4, 500), np.float32)
    x[1, 333], x[2, 499] = np.nan, 7
    checked(reduction("f32[4,500]", "1", "max", "-inf"), x, target=target)


def test_an_unknown_combiner_keeps_its_order(target):
    assert "shuffle" not in features(checked(reduction("s32[3,200]", "1", "sub"), target=target))


def test_a_large_result_and_its_sum_share_a_kernel(target):
    text = "x = f32[70001] parameter(0)\ny = multiply(x, x)\n"
    text += "s = reduce(y, f32[] constant(0)), dimensions={0}, to_apply=add_f32\nr = tuple(y, s)"
    checked(program(text), target=target)


@pytest.mark.parametrize(("rows", "columns"), [(1001, 24), (9, 1000), (8, 13000), (8, 40000)])
def test_softmax(target, rows, columns):
    shape = f"f32[{rows},{columns}]"
    text = program(f"""
        x = {shape} parameter(0)
        top = reduce(x, f32[] constant(-inf)), dimensions={{1}}, to_apply=max_f32
        tops = {shape} broadcast(top), dimensions={{0}}
        e = exponential(subtract(x, tops))
        total = reduce(e, f32[] constant(0)), dimensions={{1}}, to_apply=add_f32
        totals = {shape} broadcast(total), dimensions={{0}}
        r = divide(e, totals)""")
    executable = checked(text, target=target, tolerance=1e-5)
    assert columns > 1000 or (kernel_count(executable), executable.explain().temporary_bytes) == (1, 0)


@pytest.mark.parametrize(
    ("shape", "order", "is_tiled"),
    [
        ("f32[70,45]", "1,0", True),
        ("s8[3,64,33]", "0,2,1", True),
        ("c64[40,50]", "1,0", True),
        ("f32[40,50,32]", "1,0,2", False),
    ],
)
def test_transposes(target, shape, order, is_tiled):
    executable = checked(program(f"x = {shape} parameter(0)\nr = transpose(x), dimensions={{{order}}}"), target=target)
    assert ("shared" in features(executable)) == is_tiled


@pytest.mark.parametrize(("shape", "side"), [("f32[131,77]", 64), ("s8[2,70,64]", 64), ("f32[131,60]", 32)])
def test_a_large_transpose_has_larger_tiles(target, small_device, shape, side):
    order = "1,0" if shape.count(",") == 1 else "0,2,1"
    text = program(f"x = {shape} parameter(0)\nr = transpose(x), dimensions={{{order}}}")
    checked(text, target=target, cache=False)
    assert f"[{side * (side + 1)}]" in on_nvidia(text).emit("loops")


@pytest.mark.parametrize(
    ("shape", "dimensions", "at_once"),
    [("f32[300,260]", "0", 4), ("s8[5000,8]", "0", 8), ("s64[3,200,132]", "1", 2), ("f32[300,259]", "0", 1)],
)
def test_a_thread_reduces_neighbouring_columns(target, small_device, shape, dimensions, at_once):
    text = reduction(shape, dimensions)
    checked(text, target=target, cache=False)
    loads = re.findall(r"ld\.global\.nc\.(?:v(\d)\.)?\w(\d+)", on_nvidia(text).emit("ptx"))
    widest = max(int(count or 1) * int(bits) for count, bits in loads)
    assert widest == at_once * int(shape[1 : shape.index("[")])


@pytest.mark.parametrize(
    ("shape", "options", "lanes"), [("131,77", {}, 4), ("13,7", {}, 1), ("131,77", {"max_unroll": 4}, 1)]
)
def test_a_large_array_of_an_odd_size_is_read_as_vectors(target, small_device, shape, options, lanes):
    text = program(
        f"x = f32[{shape}] parameter(0)\ny = f32[{shape.split(',')[1]}] parameter(1)\n"
        f"b = f32[{shape}] broadcast(y), dimensions={{1}}\nr = add(x, b)"
    )
    assert checked(text, target=target, cache=False, **options).explain().kernels[0].lanes == lanes


def scatter(t, combiner):
    return program(
        f"x = {t}[7,40] parameter(0)\ni = s32[90,1] parameter(1)\nu = {t}[90,40] parameter(2)\n"
        "r = scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
        f" index_vector_dim=1, to_apply={combiner}_{t}"
    )


@pytest.mark.parametrize(
    ("t", "combiner", "in_ptx", "in_spirv"),
    [
        ("f32", "add", "add.f32", "FAdd|CompareExchange"),
        ("f64", "add", "add.f64", "FAdd|CompareExchange"),
        ("c64", "add", "add.f32", "FAdd|CompareExchange"),
        ("u32", "max", "max.u32", "UMax"),
        ("s64", "min", "min.s64", "SMin"),
        ("f32", "max", "cas", "CompareExchange"),
        ("s8", "add", "cas", "CompareExchange"),
        ("bf16", "add", "cas", "CompareExchange"),
    ],
)
def test_updates_that_meet_are_atomic(target, t, combiner, in_ptx, in_spirv):
    executable = checked(scatter(t, combiner), target=target)
    if target == "vulkan":
        assert re.search(f"OpAtomic({in_spirv})", executable.emit("spirv"))
    else:
        assert re.search(rf"(atom|red)\S*\.{in_ptx}", executable.emit("ptx"))


def test_updates_that_cannot_be_atomic_take_turns(target):
    dims, rows = (90, 40), np.arange(90, dtype=np.int32).reshape(90, 1) % 7
    args = np.ones((7, 40), np.complex64), rows, np.full(dims, 1j, np.complex64)
    assert "accumulate" not in features(checked(scatter("c64", "mul"), *args, target=target))


def test_an_atomic_sum_keeps_subnormals(target):
    need_subnormals(target)
    args = np.full((7, 40), 1e-42, np.float32), np.zeros((90, 1), np.int32), np.full((90, 40), 1e-44, np.float32)
    checked(scatter("f32", "add"), *args, target=target)


def test_sums_of_zeros_and_of_other_terms_meet_in_shared_memory(target):
    body = """
        x = get-tuple-element(s), index=1
        at = s32[200,1] broadcast(s32[] constant(3)), dimensions={}
        y = scatter(negate(x), at, x), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add_f32
        z = reverse(y), dimensions={0}
        r = tuple(next, add(x, z))"""
    entry = "x = f32[200] parameter(0)\nr = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    text = program(entry, counted_loop("f32[200]", 3, body))
    checked(text, np.float32([0, 1] * 100), target=target)
    assert "atom.shared.add" in on_nvidia(text).emit("ptx")


@pytest.mark.parametrize("dims", ["300,3", "5,100", "1000", "2,4200"])
def test_a_sort_is_stable(target, dims):
    last = dims.count(",")
    by_key = "by_key { a = f32[] parameter(0) b = f32[] parameter(1) c = s32[] parameter(2) d = s32[] parameter(3)"
    text = program(
        f"x = f32[{dims}] parameter(0)\ni = s32[{dims}] iota(), iota_dimension={last}\n"
        f"r = sort(x, i), dimensions={{{last}}}, is_stable=true, to_apply=by_key",
        by_key + " r = compare(a, b), direction=LT }",
    )
    assert (kernel_count(checked(text, target=target)) > 1) == (dims == "2,4200")


def test_a_comparator_that_is_no_order_loses_no_element(target):
    x = np.float32([3, np.nan, 1, 7, np.nan, 0, 2] * 9)
    got = fw.compile(program("x = f32[63] parameter(0)\nr = sort(x), dimensions={0}, to_apply=lt_f32"), target=target)(
        x
    )
    np.testing.assert_array_equal(np.sort(got), np.sort(x))


@pytest.mark.parametrize("padding", ["1x{n} pad=0_0x{less}_0", "1x{n} pad=0_0x0_{less}"])
@pytest.mark.parametrize(("length", "combiner"), [(100, "add"), (1001, "add"), (20000, "max")])
def test_running_totals(target, padding, length, combiner):
    window = padding.format(n=length, less=length - 1)
    text = f"x = s32[2,{length}] parameter(0)\nr = reduce-window(x, s32[] constant(0)), window={{size={window}}}"
    executable = checked(program(f"{text}, to_apply={combiner}_s32"), target=target)
    assert ("pad(" in executable.emit("hlo")) == (length > 100)


@pytest.mark.parametrize("opcode", ["shift-left", "shift-right-logical", "shift-right-arithmetic"])
def test_a_shift_sees_both_words_of_its_amount(target, opcode):
    amounts = np.int64([0, 1, 63, 64, 1 << 32, (1 << 32) + 1, -1 << 63, -1])
    text = program(f"x = s64[8] parameter(0)\nn = s64[8] parameter(1)\nr = {opcode}(x, n)")
    checked(text, np.full(8, -1001), amounts, target=target)


def test_gather_window_and_convolution(target):
    text = """
        x = f32[2,12,12,3] parameter(0)
        w = f32[3,3,3,8] parameter(1)
        i = s32[5,1] parameter(2)
        c = convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f
        p = reduce-window(c, f32[] constant(-inf)), window={size=1x2x2x1 stride=1x2x2x1}, to_apply=max_f32
        r = gather(p, i), offset_dims={1,2,3}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1,
            slice_sizes={1,6,6,8}"""
    checked(program(text), target=target)


@pytest.mark.parametrize(("size", "trips"), [(2, 4095), (2, 4096), (2, 4097), (500, 9)])
def test_a_small_loop_is_one_kernel_that_leaves_off_now_and_then(target, size, trips):
    body = "x = get-tuple-element(s), index=1\ny = reverse(x), dimensions={0}\n"
    body += f"z = s32[{size}] iota(), iota_dimension=0\nr = tuple(next, add(y, z))"
    entry = f"x = s32[{size}] parameter(0)\nr = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    executable = checked(program(entry, counted_loop(f"s32[{size}]", trips, body)), target=target)
    assert re.search(r"repeat:\n( +kernel\S+\(.*\)\n){1,2} +leave unless unfinished\S+\n(  \S|$)", steps(executable))
