import ml_dtypes
import numpy as np
import pytest
from backends.gpu.targets import available
from programs import arguments, checked, kernel_count, program

import fusewright as fw
from fusewright.api.levels import compiler_for, evaluate
from fusewright.backends.vulkan.discovery import physical_device
from fusewright.options import Options
from fusewright.passes.cost import gpu as cost
from fusewright.passes.pipeline import Level

IMAGES = "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"
PLANES = "window={size=3x3 stride=2x1}, dim_labels=bf01_oi01->bf01"


@pytest.fixture(params=["cuda-sim", "cuda", "vulkan-gpu"])
def target(request):
    name = available(request.param)
    if name == "vulkan" and len(physical_device(0).features.matrix_types) < 3:
        pytest.skip("this GPU lacks some kinds of cooperative matrix")
    return name


def uses_them(executable):
    return "tensor cores" in str(executable.explain())


def product(a, b, result, sizes, left=1, right=0, after="r = copy(d)"):
    """As a convolution, which cuBLAS is never given."""
    rows, depth, columns = sizes
    x, w = (rows, depth)[:: 1 if left else -1], (depth, columns)[:: -1 if right else 1]
    labels = f"{'0bf' if left else '0fb'}_{'0oi' if right else '0io'}->0bf"
    factors = "x, w" if a == b else f"{result}[2,{x[0]},{x[1]}] convert(x), {result}[2,{w[0]},{w[1]}] convert(w)"
    return program(
        f"x = {a}[2,{x[0]},{x[1]}] parameter(0)\nw = {b}[2,{w[0]},{w[1]}] parameter(1)\n"
        f"d = {result}[1,{rows},{columns}] convolution({factors}), window={{size=2}}, dim_labels={labels}\n{after}"
    )


def convolution(t, result, image, kernel, attributes):
    text = f"x = {t}[{image}] parameter(0)\nw = {t}[{kernel}] parameter(1)\n"
    return program(f"{text}r = {result} convolution(x, w), {attributes}")


@pytest.mark.parametrize(("t", "total"), [("bf16", "f32"), ("f16", "f16"), ("s8", "s32"), ("f32", "f32")])
@pytest.mark.parametrize(
    ("sizes", "left", "right"),
    [((64, 64, 64), 1, 0), ((64, 48, 64), 0, 1), ((67, 37, 71), 1, 1), ((67, 37, 71), 0, 0), ((200, 44, 24), 0, 0)],
)
def test_factors_in_any_order_and_of_any_size(target, t, total, sizes, left, right):
    executable = checked(product(t, t, total, sizes, left, right), target=target, tf32=True)
    assert uses_them(executable) == (t != "f32" or target != "vulkan")


@pytest.mark.parametrize("sizes", [(140, 40, 136), (256, 40, 16), (16, 40, 256), (130, 40, 32), (64, 40, 130)])
def test_the_largest_tiles_of_each_shape(target, monkeypatch, sizes):
    monkeypatch.setattr(cost, "wanted_tiles", lambda _: 1)  # what is large depends on the device
    assert uses_them(checked(product("bf16", "bf16", "bf16", sizes), target=target, cache=False))


@pytest.mark.parametrize(
    ("a", "b", "total", "fits"),
    [
        ("bf16", "f8e4m3fn", "f32", True),
        ("f8e4m3fn", "f8e5m2", "f32", True),
        ("s4", "s8", "s32", True),
        ("bf16", "f16", "f32", False),
        ("bf16", "f32", "f32", False),
        ("s16", "s8", "s32", False),
        ("u8", "s8", "s32", False),
        ("s8", "s8", "s64", False),
        ("f16", "f16", "f64", False),
    ],
)
def test_only_a_type_that_holds_both_factors_is_taken(target, a, b, total, fits):
    assert uses_them(checked(product(a, b, total, (64, 40, 72)), target=target)) == fits


@pytest.mark.parametrize("t", ["s8", "u8"])
def test_bytes_of_every_value(target, t):
    x, w = np.random.default_rng(0).integers(0, 256, (2, 2, 64, 64), np.uint8).view({"s8": "i1", "u8": "u1"}[t])
    executable = checked(product(t, t, "s32", (64, 64, 64)), x, w, target=target)
    assert uses_them(executable) == (t == "s8" or target != "vulkan")


@pytest.mark.parametrize(
    ("result", "image", "kernel", "attributes"),
    [
        ("2,12,12,24", "2,12,12,8", "3,3,8,24", IMAGES),
        ("2,18,18,20", "2,18,18,3", "3,3,3,20", IMAGES),
        ("2,24,10,17", "2,6,21,19", "24,6,3,3", PLANES),
        ("3,14,14,32", "3,14,14,16", "3,3,8,32", f"{IMAGES}, feature_group_count=2"),
    ],
)
def test_convolutions(target, result, image, kernel, attributes):
    assert uses_them(checked(convolution("bf16", f"bf16[{result}]", image, kernel, attributes), target=target))


def test_what_follows_the_sum_shares_its_kernel(target):
    after = "c = s32[1,72,80] parameter(2)\nr = tuple(maximum(add(d, c), c), divide(d, c))"
    executable = checked(product("s8", "s8", "s32", (72, 48, 80), after=after), target=target)
    assert uses_them(executable)
    assert kernel_count(executable) == 1


def test_a_deep_sum_with_few_results_is_cut_into_blocks(target):
    text = program(
        "a = s8[16,2100] parameter(0)\nb = s8[2100,24] parameter(1)\n"
        "r = s32[16,24] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    )
    executable = checked(text, target=target)
    assert uses_them(executable)
    assert kernel_count(executable) == 2


@pytest.mark.parametrize("t", ["bf16", "f32"])
def test_an_infinity_at_the_edge_does_not_meet_the_zeros_beyond_it(target, t):
    dtype = {"bf16": ml_dtypes.bfloat16, "f32": np.float32}[t]
    x, w = np.ones((2, 64, 37), dtype), np.ones((2, 37, 64), dtype)
    x[-1, 3:, -1], w[-1, -1, 5:], x[0, 0, 0] = np.inf, np.inf, np.nan
    checked(product(t, t, "f32", (64, 37, 64)), x, w, target=target, tf32=True)


@pytest.mark.parametrize("start", [0.0, -0.0])
def test_a_sum_that_starts_from_negative_zero_can_stay_so(target, start):
    text = program(
        "a = f16[64,64] parameter(0)\nb = f16[64,72] parameter(1)\n"
        "x = f32[64,64,72] broadcast(f32[64,64] convert(a)), dimensions={0,1}\n"
        "y = f32[64,64,72] broadcast(f32[64,72] convert(b)), dimensions={1,2}\n"
        f"r = reduce(multiply(x, y), f32[] constant({start})), dimensions={{1}}, to_apply=add_f32"
    )
    executable = fw.compile(text, target=target)
    got = executable(np.full((64, 64), -0.0, np.float16), np.ones((64, 72), np.float16))
    assert got.tobytes() == np.full((64, 72), start, np.float32).tobytes()
    assert uses_them(executable) != np.signbit(start)


def test_subnormal_factors_count(target):
    x, w = np.full((2, 64, 64), 2.0**-24, np.float16), np.ones((2, 64, 64), np.float16)
    assert uses_them(checked(product("f16", "f16", "f32", (64, 64, 64)), x, w, target=target))


@pytest.mark.parametrize(
    ("attributes", "options", "rounds"),
    [("", {"tf32": True}, True), ("", {}, False), (", operand_precision={highest,highest}", {"tf32": True}, False)],
)
def test_f32_is_rounded_to_tf32_only_where_that_is_allowed(target, attributes, options, rounds):
    text = convolution("f32", "f32[2,12,12,24]", "2,12,12,8", "3,3,8,24", IMAGES + attributes)
    x, w = np.full((2, 12, 12, 8), 1 + 3 * 2.0**-12, np.float32), np.zeros((3, 3, 8, 24), np.float32)
    w[1, 1, 0] = 1
    wanted = 1 + 2.0**-10 if rounds and target != "vulkan" else x.flat[0]
    np.testing.assert_array_equal(fw.compile(text, target=target, **options)(x, w), wanted)


@pytest.mark.parametrize(("options", "does"), [({}, True), ({"arch": "sm_75"}, False), ({"ftz": True}, False)])
def test_not_on_an_old_gpu_nor_where_subnormals_are_flushed(options, does):
    assert uses_them(checked(product("bf16", "bf16", "f32", (64, 64, 64)), target="cuda-sim", **options)) == does


@pytest.mark.parametrize(("t", "total", "right"), [("bf16", "f32", 0), ("s8", "s32", 0), ("f32", "f32", 1)])
def test_the_evaluator_of_kernels_multiplies_matrices_too(t, total, right):
    text = product(t, t, total, (67, 37, 72), right=right)
    compilation = compiler_for(Options(target="cuda-sim", tf32=True)).compile(fw.parse(text))
    args = arguments(text, whole=True)
    assert "mma.sync" in compilation.emit("ptx")
    (got,) = evaluate(compilation, Level.PROGRAM, args)
    np.testing.assert_array_equal(got, fw.compile(text, target="interpreter")(*args))
