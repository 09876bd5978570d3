"""A CSR matrix times a dense one, which the CPU computes row by row."""

from itertools import pairwise

import numpy as np
import pytest
from programs import checked, counted_loop, kernel_count, program

import fusewright as fw
from fusewright.api.levels import compiler_for, evaluate
from fusewright.options import Options
from fusewright.passes.pipeline import Level

TYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}
TYPES |= {"s32": np.int32, "s64": np.int64}
CALL = 'custom-call(v, p, c, x), custom_call_target="cpu_csr_sparse_dense_ffi"'


def shape(array):
    name = next(name for name, dtype in TYPES.items() if array.dtype == dtype)
    return f"{name}{list(array.shape)}"


def operands(lengths, across=(), name="f32", index="s32", sources=11, before=0, after=0):
    """Small whole numbers, whose sums are exact. So many entries `before` and `after` the rows belong to none."""
    random = np.random.default_rng(0)

    def numbers(*dims):
        real, imaginary = random.integers(-3, 4, (2, *dims))
        return (real + 1j * imaginary if name[0] == "c" else real).astype(TYPES[name])

    starts = np.cumsum([before, *lengths]).astype(TYPES[index])
    count = starts[-1] + after
    return [
        numbers(count),
        starts,
        random.integers(sources, size=count).astype(TYPES[index]),
        numbers(sources, *across),
    ]


def parameters(args):
    return "\n".join(f"{name} = {shape(x)} parameter({n})" for n, (name, x) in enumerate(zip("vpcx", args)))


def product(args, then=""):
    result = shape(np.empty((len(args[1]) - 1, *args[3].shape[1:]), args[3].dtype))
    return program(f"{parameters(args)}\ny = {result} {CALL}\n{then}")


def goes_by_rows(executable):
    return "cpu_csr_sparse_dense_ffi" in executable.emit("hlo")


@pytest.mark.parametrize(
    ("name", "index", "across"),
    [
        ("f32", "s32", []),
        ("f32", "s64", [77]),
        ("f64", "s32", [3]),
        ("f64", "s64", [1]),
        ("c64", "s32", [9]),
        ("c128", "s64", []),
    ],
)
def test_rows_of_any_length(name, index, across):
    args = operands([0, 1, 127, 128, 0, 0, 129, 2, 256, 300, 0], across, name, index, before=2, after=3)
    assert goes_by_rows(checked(product(args), *args))


@pytest.mark.parametrize(("lengths", "across"), [([3], []), ([0, 5], [2]), ([5], [2]), ([3, 16384, 16385, 0], [2])])
def test_smallest_and_longest_rows(lengths, across):
    args = operands(lengths, across)
    assert goes_by_rows(checked(product(args), *args))


@pytest.mark.parametrize(("lengths", "name"), [([0, 0], "f32"), ([1, 3], "f32"), ([2, 3], "f16"), ([2, 3], "s32")])
def test_other_products_keep_their_definition(lengths, name):
    args = operands(lengths, [2], name)
    assert not goes_by_rows(checked(product(args), *args))


def test_it_can_be_left_out():
    args = operands([5, 0, 4], [2])
    assert not goes_by_rows(checked(product(args), *args, without=["sparse-rows"]))


def test_entries_of_no_row_reach_no_result():
    args = operands([0, 9, 0, 8, 0], [4], before=1, after=1)
    args[0][[0, -1]] = np.nan
    args[0][1] = np.inf
    result = checked(product(args), *args)(*args)
    assert np.isfinite(np.delete(result, 1, axis=0)).all()


def test_a_huge_row_stays_accurate():
    count = 1 << 20
    args = [np.full(count, 0.1, np.float32), np.int32([0, count]), np.zeros(count, np.int32), np.float32([1])]
    np.testing.assert_allclose(fw.compile(product(args))(*args), [count * 0.1], rtol=5e-6)


@pytest.mark.parametrize("index", ["s32", "s64"])
def test_malformed_starts_and_columns_are_clamped(index):
    values, starts, columns, dense = args = operands([3] * 8, [5], index=index)
    least, most = np.iinfo(starts.dtype).min, np.iinfo(starts.dtype).max
    starts[:] = [least, 3, 1, most, most, -1, 24, 23, 25]
    columns[:4] = [least, most, -1, 11]
    terms, bounds = values[:, None] * dense[columns.clip(0, 10)], starts.clip(0, 24)
    expected = [terms[start:end].sum(0) for start, end in pairwise(bounds)]
    np.testing.assert_array_equal(fw.compile(product(args))(*args), expected)

    def check_level(row, compilation, seconds):
        if row.level in (Level.KERNELS, Level.PROGRAM):  # whose evaluator refuses a load outside its buffer
            np.testing.assert_array_equal(evaluate(compilation, row.level, args), [expected])

    compiler_for(Options()).compile(fw.parse(product(args)), check_level)


def test_tasks_share_the_rows_with_what_follows():
    args = operands(np.arange(2001) % 9, [32])
    text = product(args, "r = multiply(y, y)")
    checked(text, *args, threads=2)
    executable = fw.compile(text, arch="neoverse-v2", threads=2)
    assert kernel_count(executable) == 1
    assert "tasks" in executable.emit("loops")


def test_a_small_product_wakes_no_threads():
    args = operands([4] * 300)
    assert "tasks" not in checked(product(args), *args, threads=2).emit("loops")


@pytest.mark.parametrize(("rows", "across"), [(6, []), (900, [16])])
def test_a_loop_does_not_overwrite_the_rows_that_it_reads(rows, across):
    args = operands(np.arange(rows) % 6, across, "f64", sources=rows)
    state = ", ".join(map(shape, args))
    taken = "\n".join(f"{name} = get-tuple-element(s), index={n + 1}" for n, name in enumerate("vpcx"))
    body = f"{taken}\ny = {shape(args[3])} {CALL}\nz = add(y, x)\nr = tuple(next, v, p, c, z)"
    entry = f"""{parameters(args)}
        zero = s32[] constant(0)
        start = tuple(zero, v, p, c, x)
        w = while(start), condition=test, body=body
        r = get-tuple-element(w), index=4"""
    assert goes_by_rows(checked(program(entry, counted_loop(state, 11, body)), *args))


def test_layouts_change_no_value():
    args = operands([5, 0, 4], [4])
    checked(product(args).replace(", 4]", ", 4]{0,1}"), *args)


def test_a_wrong_result_shape_is_refused():
    with pytest.raises(fw.Error, match=r"gives f32\[3\], but is declared as f32\[4\]"):
        fw.compile(product(operands([5, 0, 4])).replace("y = f32[3]", "y = f32[4]"))


def test_the_report_counts_stored_entries_and_not_the_longest_rows_that_could_be():
    args = operands([50] * 400, [8])
    (step,) = fw.compile(product(args), threads=1).explain().steps
    assert step.flops == pytest.approx(2 * 50 * 400 * 8, rel=0.1)
    assert not step.is_exact
