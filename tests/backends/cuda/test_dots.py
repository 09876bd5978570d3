import itertools

import numpy as np
import pytest
from programs import arguments, checked, counted_loop, kernel_count, program

import fusewright as fw

ORDERS = list(itertools.permutations(range(3)))


def gemms(executable):
    return executable.emit("hlo").count("cublasGemmStridedBatchedEx")


def plain(t, result=None, rows=5, depth=16, columns=7, attributes=""):
    return program(
        f"a = {t}[{rows},{depth}] parameter(0)\nb = {t}[{depth},{columns}] parameter(1)\n"
        f"r = {result or t}[{rows},{columns}] dot(a, b),"
        f" lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}{attributes}"
    )


def transposed(name, number, dims, order):
    """An operand that lies in memory with its dimensions in that order."""
    stored = ",".join(str(dims[axis]) for axis in order)
    back = ",".join(str(order.index(axis)) for axis in range(len(dims)))
    return f"{name}0 = f32[{stored}] parameter({number})\n{name} = transpose({name}0), dimensions={{{back}}}\n"


@pytest.mark.parametrize("left", ORDERS)
@pytest.mark.parametrize("right", ORDERS)
def test_an_operand_is_copied_only_if_its_batch_is_the_most_minor(target, left, right):
    text = transposed("a", 0, (2, 3, 4), left) + transposed("b", 1, (2, 4, 5), right)
    text += "r = dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}"
    executable = checked(program(text), target=target)
    assert (gemms(executable), kernel_count(executable) > 0) == (1, 0 in (left[-1], right[-1]))


@pytest.mark.parametrize(
    ("left", "summed", "copies"), [("2,3,1,4,5", "3,4", 0), ("2,4,3,5", "1,3", 1), ("3,5,4", "2,1", 1)]
)
def test_groups_of_dimensions(target, left, summed, copies):
    text = f"a = f32[{left}] parameter(0)\nb = f32[4,5,6] parameter(1)\n"
    text += f"r = dot(a, b), lhs_contracting_dims={{{summed}}}, rhs_contracting_dims={{0,1}}"
    executable = checked(program(text), target=target)
    assert (gemms(executable), kernel_count(executable)) == (1, copies)


@pytest.mark.parametrize(
    ("t", "result", "calls", "kernels"),
    [("f64", None, 1, 0), ("bf16", "f32", 1, 0), ("f16", None, 1, 0), ("s32", None, 0, 1), ("s8", "s32", 0, 1)],
)
def test_types(target, t, result, calls, kernels):
    executable = checked(plain(t, result), target=target)
    assert (gemms(executable), kernel_count(executable) > 0) == (calls, kernels > 0)


def test_a_narrow_result_rounds_once_however_deep_the_sum(target):
    text = plain("bf16", None, 16, 1 << 15, 16)
    assert kernel_count(checked(text, target=target)) == 0


def test_a_sum_that_is_also_wanted_whole_stays_f32(target):
    text = program(
        "a = bf16[8,300] parameter(0)\nd = f32[8,8] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
        "r = tuple(d, bf16[8,8] convert(d))"
    )
    executable = checked(text, target=target)
    assert (gemms(executable), kernel_count(executable)) == (1, 1)


def test_complex_numbers_go_by_parts(target):
    assert gemms(checked(plain("c64"), target=target, tolerance=1e-6)) == 4


@pytest.mark.parametrize(
    ("sizes", "calls"), [((1, 16, 7), 1), ((5, 16, 1), 1), ((5, 1, 7), 0), ((1, 16, 1), 0), ((5, 0, 7), 0)]
)
def test_vectors(target, sizes, calls):
    assert gemms(checked(plain("f32", None, *sizes), target=target)) == calls


@pytest.mark.parametrize(
    ("tf32", "attributes", "is_exact"),
    [
        (False, "", True),
        (True, "", False),
        (True, ", operand_precision={highest,highest}", True),
        *((True, f", algorithm=dot_{name}", False) for name in ("tf32_tf32_f32", "bf16_bf16_f32")),
        *((True, f", algorithm=dot_{name}", True) for name in ("f32_f32_f32", "tf32_tf32_f32_x3", "bf16_bf16_f32_x6")),
    ],
)
def test_f32_stays_f32_unless_tf32_is_allowed(target, tf32, attributes, is_exact):
    text = plain("f32", None, 256, 256, 256, attributes)
    a = arguments(text)[0]
    product = fw.compile(text, target=target, tf32=tf32)(a, np.eye(256, dtype=np.float32))
    np.testing.assert_allclose(product, a, rtol=2**-10)
    assert np.array_equal(product, a) == is_exact


@pytest.mark.parametrize(
    "entry",
    [
        "x = c64[8,256] parameter(0)\nr = fft(x), fft_type=FFT, fft_length={256}",
        "x = f32[96,96] parameter(0)\nr = triangular-solve(x, x), left_side=true, lower=true, unit_diagonal=true,"
        " transpose_a=NO_TRANSPOSE",
        "x = f32[32,32] parameter(0)\nw = f32[2,32,32] parameter(1)\nr = f32[32,32] ragged-dot(x, w,"
        " s32[2] constant({9,23})), lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0},"
        " rhs_group_dims={0}, operand_precision={highest,highest}",
    ],
    ids=["fft", "triangular-solve", "ragged-dot"],
)
def test_tf32_does_not_reach_the_products_inside_other_ops(target, entry):
    text = program(entry)
    exact, allowed = (fw.compile(text, target=target, tf32=tf32)(*arguments(text)) for tf32 in (False, True))
    np.testing.assert_array_equal(allowed, exact)


@pytest.mark.parametrize(("size", "calls"), [(4, 0), (64, 1)])
def test_a_small_dot_in_a_loop_stays_in_its_kernel(target, size, calls):
    shape = f"f32[{size},{size}]"
    body = "x = get-tuple-element(s), index=1\ny = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    entry = f"x = {shape} parameter(0)\nr = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    text = program(entry, counted_loop(shape, 9, body + "r = tuple(next, sign(y))"))
    assert gemms(checked(text, target=target)) == calls
