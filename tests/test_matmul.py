import itertools

import numpy as np
import pytest

import fusewright as fw
from fusewright.matmul import MatrixLayout, Order, batch_row_column_shape, non_contracting_dims, plan_gemm

shape = fw.parse_shape


def test_non_contracting_dims():
    assert non_contracting_dims(shape("f32[1,2,3,4,5,6]"), (4,), (1, 5)) == (0, 2, 3)


@pytest.mark.parametrize(
    ("batch", "contracting", "why"),
    [((0,), (0,), "both"), ((), (1, 1), "twice"), ((2,), (), "out of range"), ((), (-1,), "out of range")],
)
def test_bad_dimension_numbers(batch, contracting, why):
    with pytest.raises(fw.Error, match=why):
        non_contracting_dims(shape("f32[2,3]"), batch, contracting)


@pytest.mark.parametrize(
    ("given", "batch", "rows", "columns", "expected"),
    [
        ("f32[3,4]{1,0}", (), (0,), (1,), "f32[1,3,4]{2,1,0}"),
        ("f32[3,4]{0,1}", (), (0,), (1,), "f32[1,3,4]{1,2,0}"),
        ("f32[3,4]{1,0}", (), (1,), (0,), "f32[1,4,3]{1,2,0}"),
        ("f32[3,4,5]{2,1,0}", (0,), (1,), (2,), "f32[3,4,5]{2,1,0}"),
        ("f32[3,4,5]{2,1,0}", (2,), (1,), (0,), "f32[5,4,3]{0,1,2}"),
        ("f32[3,4,5,6,7,8]{5,2,4,1,3,0}", (0, 3), (1, 4), (2, 5), "f32[18,28,40]{2,1,0}"),
        ("s8[3]", (), (0,), (), "s8[1,3,1]{1,2,0}"),
        ("f32[]", (), (), (), "f32[1,1,1]{2,1,0}"),
    ],
)
def test_batch_row_column_shape(given, batch, rows, columns, expected):
    assert batch_row_column_shape(shape(given), batch, rows, columns) == shape(expected)


@pytest.mark.parametrize(
    ("given", "batch", "rows", "columns", "why"),
    [
        ("f32[3,4,5,6,7,8]{5,4,3,2,1,0}", (0, 3), (1, 4), (2, 5), "interleave"),
        ("f32[3,4,5,6]{3,2,0,1}", (0, 1), (2,), (3,), "wrong physical order"),
        ("f32[3,4,5]", (), (0,), (1,), "dimension 2 .* is not a batch, row or column"),
        ("(f32[3])", (), (), (), "not the shape of an array"),
    ],
)
def test_groups_that_are_no_matrix(given, batch, rows, columns, why):
    with pytest.raises(fw.Error, match=why):
        batch_row_column_shape(shape(given), batch, rows, columns)


@pytest.mark.parametrize(
    ("layout", "order", "leading", "batch_stride"),
    [
        ("2,1,0", Order.ROW_MAJOR, 5, 20),
        ("1,2,0", Order.COLUMN_MAJOR, 4, 20),
        ("2,0,1", Order.ROW_MAJOR, 15, 5),
        ("1,0,2", Order.COLUMN_MAJOR, 12, 4),
    ],
)
def test_matrix_layout(layout, order, leading, batch_stride):
    assert MatrixLayout.of(shape(f"f32[3,4,5]{{{layout}}}")) == MatrixLayout(3, 4, 5, order, leading, batch_stride)


@pytest.mark.parametrize(("given", "why"), [("f32[3,4,5]{0,2,1}", "most minor"), ("f32[3,4]", "rank 2")])
def test_shapes_with_no_matrix_layout(given, why):
    with pytest.raises(fw.Error, match=why):
        MatrixLayout.of(shape(given))


def operand(flat, transposed, rows, columns, leading, start):
    row, column = np.ogrid[:rows, :columns]
    return flat[start + (row * leading + column if transposed else row + column * leading)]


@pytest.mark.parametrize("lhs_batch", [1, 2])
def test_plans_multiply_in_every_layout(lhs_batch):
    random = np.random.default_rng(0)
    x, y = random.integers(9, size=(lhs_batch, 3, 4)), random.integers(9, size=(2, 4, 5))
    arrays = x, y, x @ y
    for layouts in itertools.product([(2, 1, 0), (1, 2, 0), (2, 0, 1), (1, 0, 2)], repeat=3):
        shapes = [fw.Shape(shape("s64[]").dtype, array.shape, layout) for array, layout in zip(arrays, layouts)]
        plan = plan_gemm(*map(MatrixLayout.of, shapes))
        lhs, rhs, c = (array.transpose(layout[::-1]).ravel() for array, layout in zip(arrays, layouts))
        a, b = (rhs, lhs) if plan.swapped else (lhs, rhs)
        for i in range(plan.batch_count):
            left = operand(a, plan.transpose_a, plan.m, plan.k, plan.lda, i * plan.stride_a)
            right = operand(b, plan.transpose_b, plan.k, plan.n, plan.ldb, i * plan.stride_b)
            np.testing.assert_array_equal(left @ right, operand(c, False, plan.m, plan.n, plan.ldc, i * plan.stride_c))


def test_matrices_that_do_not_multiply():
    with pytest.raises(fw.Error, match="do not multiply"):
        plan_gemm(*(MatrixLayout.of(shape(text)) for text in ("f32[1,2,3]", "f32[1,4,5]", "f32[1,2,5]")))
