"""Programs that are small to write and easy to make expensive. Each is held by counts or bytes, not by time."""

import numpy as np
import pytest
from programs import checked, counted_loop, kernel_count, program, steps

import fusewright as fw


def test_stacking_a_scans_outputs_moves_no_whole_buffer():
    body = """
        x = get-tuple-element(s), index=1
        stack = get-tuple-element(s), index=2
        y = negate(x)
        r = tuple(next, y, dynamic-update-slice(stack, f32[1,200000] reshape(y), i, s32[] constant(0)))
    """
    entry = """
        x = f32[200000] parameter(0)
        empty = f32[30,200000] broadcast(f32[] constant(0)), dimensions={}
        end = while(tuple(s32[] constant(0), x, empty)), condition=test, body=body
        r = get-tuple-element(end), index=2
    """
    executable = checked(
        program(entry, counted_loop("f32[200000], f32[30,200000]", 30, body)), threads=1, without=["cut-batches"]
    )
    report, row = executable.explain(), 200_000 * 4
    assert report.temporary_bytes < 2 * row
    moved_in_each_trip = sum(step.bytes_moved for step in report.steps if step.scope is not None)
    assert row <= moved_in_each_trip <= 5 * row
    assert all(copy.bytes_written <= row for copy in report.copies)


PAIRS = """
    x = f32[{m}] parameter(0)
    y = f32[{n}] parameter(1)
    xs = f32[{m},{n}] broadcast(x), dimensions={{0}}
    ys = f32[{m},{n}] broadcast(y), dimensions={{1}}
    apart = subtract(xs, ys)
    near = exponential(negate(multiply(apart, apart)))
    slope = multiply(near, apart)
    zero = f32[] constant(0)
    value = reduce(near, zero), dimensions={{0,1}}, to_apply=add_f32
    by_x = reduce(slope, zero), dimensions={{1}}, to_apply=add_f32
    by_y = reduce(slope, zero), dimensions={{0}}, to_apply=add_f32
    r = tuple(value, by_x, by_y)
"""


@pytest.mark.parametrize(("m", "n"), [(1024, 1000), (2203, 2003)])
def test_a_sum_over_pairs_and_its_gradient_store_no_pairs(m, n):
    executable = checked(program(PAIRS.format(m=m, n=n)), tolerance=1e-5, threads=2)
    assert executable.explain().temporary_bytes < m * n * 4 / 8


def test_a_huge_constant_is_never_built():
    text = program("""
        x = f32[30000] parameter(0)
        rows = s32[30000,30000] iota(), iota_dimension=0
        columns = s32[30000,30000] iota(), iota_dimension=1
        below = compare(rows, columns), direction=GE
        r = dot(f32[30000,30000] convert(below), x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    """)
    executable = fw.compile(text)
    assert executable.explain().temporary_bytes == 0
    assert "constant" not in steps(executable)
    np.testing.assert_array_equal(executable(np.ones(30000, np.float32)), np.arange(1, 30001))


def gates(rank):
    """Like a quantum circuit: each step contracts two tiny axes, and puts the new ones elsewhere."""
    shape = f"s32[{','.join('2' * rank)}]"
    lines = [f"v0 = {shape} parameter(0)", "gate = s32[2,2,2,2] parameter(1)"]
    for n in range(6):
        order = ",".join(map(str, np.roll(range(rank), n + 1)))
        lines.append(
            f"d{n} = dot(gate, v{n}), lhs_contracting_dims={{2,3}}, rhs_contracting_dims={{{n},{rank - 1 - n}}}"
        )
        lines.append(f"v{n + 1} = transpose(d{n}), dimensions={{{order}}}")
    return checked(program("\n".join(lines)), cache=False)


def test_code_grows_slowly_with_the_rank_of_tiny_axes():
    small, large = (len(gates(rank).emit("llvm")) for rank in (14, 20))
    assert large < 2 * small


def test_equal_layers_share_their_code():
    def layers(count):
        lines = ["v0 = f32[256,256] parameter(0)"]
        for n in range(count):
            lines.append(f"d{n} = dot(v{n}, v{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}")
            lines.append(f"v{n + 1} = tanh(d{n})")
        return fw.compile(program("\n".join(lines)))

    few, many = layers(8), layers(40)
    assert kernel_count(many) == 40
    assert many.emit("llvm").count("define ") == few.emit("llvm").count("define ")


def test_a_long_chain_needs_no_deep_stack():
    lines = ["v0 = s32[5,7] parameter(0)"]
    for n in range(0, 3000, 2):
        lines += [f"v{n + 1} = reverse(v{n}), dimensions={{1}}", f"v{n + 2} = add(v{n + 1}, v0)"]
    checked(program("\n".join(lines)))
