"""Factors keep their types, and those that are known beforehand are packed once."""

import re

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, kernel_count, program

import fusewright as fw
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost.tiles import Factor, Sizes
from fusewright.passes.rewrites.normalize import normalize

MATRICES = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
AVX2 = CpuTarget(vector_bytes=32, vector_registers=16, level1_bytes=32 << 10, level2_bytes=512 << 10, threads=2)


def factors(module):
    (dot,) = (op for part in normalize(module, AVX2).computations() for op in part.instructions if op.opcode == "dot")
    return [x.shape for x in dot.operands]


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("bf16", "bf16", "bf16"),
        ("s8", "s8", "s32"),
        ("u8", "s8", "s32"),
        ("f32", "f8e4m3fn", "f32"),
        ("f16", "f16", "f32"),
    ],
)
def test_narrow_factors_are_not_widened_beforehand(left, right, result, target):
    text = program(
        f"x = {left}[67,45] parameter(0) y = {right}[45,53] parameter(1) r = {result}[67,53] dot(x, y), {MATRICES}"
    )
    checked(text, target=target)
    assert [str(shape.dtype) for shape in factors(fw.parse(text))] == [left, right]


@pytest.mark.parametrize(("given", "kept"), [("s8", "s8"), ("u32", "s32"), ("f32", "s32")])
def test_a_conversion_joins_the_dot_only_if_it_changes_no_value(given, kept):
    text = program(f"""
        x = {given}[67,45] parameter(0) y = s32[45,53] parameter(1)
        r = dot(s32[67,45] convert(x), y), {MATRICES}
    """)
    checked(text)
    assert str(factors(fw.parse(text))[0].dtype) == kept


def test_large_narrow_factors_take_no_wide_copy():
    text = program(f"x = bf16[2048,2048] parameter(0) y = bf16[2048,2048] parameter(1) r = dot(x, y), {MATRICES}")
    report = fw.compile(text, threads=1).explain()
    assert (len(report.kernels), report.temporary_bytes < 2048 * 2048) == (1, True)


def scratch(executable):
    """The elements of the largest array that a kernel keeps for itself."""
    return max(map(int, re.findall(r"local \w+: \w+\[(\d+)\]", executable.emit("loops"))), default=0)


@pytest.mark.parametrize(("columns", "is_turned"), [(256, False), (256, True), (1031, False)])
def test_constant_weights_are_packed_while_compiling(columns, is_turned):
    weights = np.random.default_rng(0).integers(-3, 4, (130, columns)).astype(np.float32)
    builder = fw.Builder()
    x, w = builder.parameter("f32[101,130]"), builder.constant(weights.T.copy() if is_turned else weights)
    module = builder.build(builder.dot(x, w, lhs_contracting_dims=[1], rhs_contracting_dims=[int(is_turned)]))
    executable, x = fw.compile(module), np.arange(101 * 130, dtype=np.float32).reshape(101, 130) % 5
    np.testing.assert_array_equal(executable(x), x @ weights)
    assert scratch(executable) < 130 * 8
    assert kernel_count(executable) == (1 if columns == 256 else 2)


@pytest.mark.parametrize(("weights", "is_packed_once"), [("w", True), ("negate(w)", False)])
def test_a_loops_weights_are_packed_before_it(weights, is_packed_once):
    body = f"""
        x = get-tuple-element(s), index=1
        w = get-tuple-element(s), index=2
        y = dot(x, w), {MATRICES}
        r = tuple(next, tanh(y), {weights})
    """
    entry = """
        x = f32[100,256] parameter(0) w = f32[256,256] parameter(1)
        end = while(tuple(s32[] constant(0), x, w)), condition=test, body=body
        r = get-tuple-element(end), index=1
    """
    text = program(entry, counted_loop("f32[100,256], f32[256,256]", 11, body))
    x, w = arguments(text)
    assert (scratch(checked(text, x, w / 32, tolerance=1e-5)) < 256 * 8) == is_packed_once


@pytest.mark.parametrize("depth", [20_011, 20_480])
@pytest.mark.parametrize("summed", [0, 1])
def test_a_deep_product_goes_in_slabs_whatever_its_depth(depth, summed):
    y = f"f32[70,{depth}]" if summed else f"f32[{depth},70]"
    text = program(f"""
        x = bf16[130,{depth}] parameter(0) y = {y} parameter(1)
        r = f32[130,70] dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{summed}}}
    """)
    assert scratch(checked(text, without=["split-sums"])) < depth * 8


@pytest.mark.parametrize(("rows", "packs"), [(2, False), (24, False), (30, True)])
def test_a_large_factor_is_copied_only_for_many_rows(rows, packs):
    small, large = (Factor(is_load=True, is_near=True, code_size=1, source_bytes=size) for size in (1 << 10, 1 << 24))
    assert Sizes(AVX2, 4, (1, rows, 2701), [403], small, large).packs_columns == packs


@pytest.mark.parametrize(
    ("labels", "features", "groups", "is_packed"),
    [
        ("b01f_01io->b01f", 128, 1, True),
        ("b01f_oi01->b01f", 192, 1, True),
        ("b01f_01io->b01f", 128, 2, False),
        ("b01f_01io->bf01", 128, 1, False),
    ],
)
def test_a_constant_kernel_is_packed_while_compiling(labels, features, groups, is_packed):
    sizes = {"0": 3, "1": 2, "i": 32 // groups, "o": features}
    kernel = np.random.default_rng(0).integers(-3, 4, [sizes[axis] for axis in labels[5:9]]).astype(np.float32)
    text = program(f"""
        x = f32[2,9,8,32] parameter(0)
        k = f32[{",".join(map(str, kernel.shape))}] constant({str(kernel.tolist()).replace("[", "{").replace("]", "}")})
        r = convolution(x, k), window={{size=3x2 stride=2x1 pad=1_1x0_1 rhs_reversal=0x1}}, dim_labels={labels},
            feature_group_count={groups}
    """)
    (x,) = arguments(text)
    assert ("in_panels=true" in checked(text, x.round(), tolerance=0).emit("hlo")) == is_packed


def fetched_sizes(executable):
    """Of the arrays that its last kernel asks for ahead."""
    loops = executable.emit("loops").split("\nkernel")[-1]
    return {int(re.search(rf"{name}: \w+\[(\d+)", loops)[1]) for name in re.findall(r"prefetch (\w+)", loops)}


@pytest.mark.parametrize(("rows", "fetches"), [(16, True), (1000, False)])
def test_packed_weights_are_fetched_ahead_for_few_rows(rows, fetches):
    weights = np.random.default_rng(0).integers(-3, 4, (700, 1024)).astype(np.float32)
    builder = fw.Builder()
    x, w = builder.parameter(f"f32[{rows},700]"), builder.constant(weights)
    module = builder.build(builder.dot(x, w, lhs_contracting_dims=[1], rhs_contracting_dims=[0]))
    executable, x = fw.compile(module), np.arange(rows * 700, dtype=np.float32).reshape(rows, 700) % 5
    np.testing.assert_array_equal(executable(x), x @ weights)
    assert (weights.size in fetched_sizes(executable)) == fetches


@pytest.mark.parametrize(("columns", "is_copied"), [(3, True), (5, False)])
def test_a_factor_of_few_columns_is_laid_along_the_terms(columns, is_copied):
    text = program(f"x = f32[700,101] parameter(0) y = f32[101,{columns}] parameter(1) r = dot(x, y), {MATRICES}")
    assert (f"f32[{columns},101] transpose" in checked(text).emit("hlo")) == is_copied


@pytest.mark.parametrize(("rows", "fetches"), [(9001, True), (501, False)])
def test_the_rows_of_a_tall_factor_are_fetched_ahead(rows, fetches):
    text = program(f"x = f32[{rows},101] parameter(0) y = f32[101,90] parameter(1) r = dot(x, y), {MATRICES}")
    assert (rows * 101 in fetched_sizes(checked(text))) == fetches


@pytest.mark.parametrize(("batch", "fetched"), [(700, {700 * 30 * 40, 700 * 40 * 48}), (7, set())])
def test_the_next_matrices_of_a_large_batch_are_fetched_ahead(batch, fetched):
    text = program(f"""x = f32[{batch},40,30] parameter(0) y = f32[{batch},40,48] parameter(1)
        r = dot(x, y), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
            lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}""")
    assert fetched_sizes(checked(text)) == fetched


@pytest.mark.parametrize(("rows", "fetches"), [(90001, True), (4001, False)])
def test_a_huge_result_is_fetched_ahead(any_arch, rows, fetches):
    text = program(f"x = f32[{rows},16] parameter(0) y = f32[16,128] parameter(1) r = dot(x, y), {MATRICES}")
    assert (rows * 128 in fetched_sizes(fw.compile(text, arch="znver3"))) == fetches


def test_a_prime_depth_leaves_few_terms_outside_the_tiles():
    text = program(f"x = f32[9,4783] parameter(0) y = f32[4783,961] parameter(1) r = dot(x, y), {MATRICES}")
    combining = checked(text).emit("loops").partition("kernel1")[2]
    assert 0 < combining.count("multiply") <= 4 and "min(" not in combining


@pytest.mark.parametrize(
    ("inputs", "outputs", "is_copied"), [(32, 3, True), (16, 4, True), (8, 3, False), (32, 5, False)]
)
def test_a_kernel_of_few_features_is_laid_along_the_terms(inputs, outputs, is_copied):
    text = program(f"""x = f32[2,40,41,{inputs}] parameter(0) k = f32[3,2,{inputs},{outputs}] parameter(1)
      r = convolution(x, k), window={{size=3x2 pad=1_1x0_0 rhs_reversal=1x0}}, dim_labels=b01f_01io->b01f""")
    assert ("b01f_o01i" in checked(text).emit("hlo")) == is_copied


@pytest.mark.parametrize(("depth", "counts"), [(300, True), (1, False)])
def test_a_product_of_truth_values_counts_in_integers(depth, counts):
    text = program(f"""x = pred[40,{depth}] parameter(0) y = pred[{depth},50] parameter(1)
      r = dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}""")
    x, y = (np.random.default_rng(0).random(dims) < 0.05 for dims in ((40, depth), (depth, 50)))
    x[0, :256] = y[:256, 0] = True  # which a sum of bytes would miss
    assert ("s32[40,50] dot" in checked(text, x, y).emit("hlo")) == counts
