"""Which instructions share a kernel. Every program is first checked against the interpreter."""

from pathlib import Path

import pytest
from programs import checked, counted_loop, kernel_count, program

EXAMPLES = Path(__file__).parents[2] / "examples"


def normalized(axis):
    return program(f"""
        x = f32[512,512] parameter(0)
        lowest = f32[] constant(-inf)
        top = reduce(x, lowest), dimensions={{{axis}}}, to_apply=max_f32
        tops = f32[512,512] broadcast(top), dimensions={{{1 - axis}}}
        e = exponential(subtract(x, tops))
        zero = f32[] constant(0)
        sum = reduce(e, zero), dimensions={{{axis}}}, to_apply=add_f32
        sums = f32[512,512] broadcast(sum), dimensions={{{1 - axis}}}
        r = divide(e, sums)
    """)


def test_softmax_over_rows_is_one_kernel_with_no_full_size_temporary():
    report = checked(normalized(axis=1), tolerance=1e-6).explain()
    assert len(report.kernels) == 1
    assert report.temporary_bytes < 512 * 512


def test_softmax_over_columns_needs_several_kernels_and_says_why():
    report = checked(normalized(axis=0), tolerance=1e-6).explain()
    assert len(report.kernels) > 1
    assert "reads across the rows" in str(report)


def test_results_that_share_work_share_a_kernel():
    text = program("""
        x = f32[300,1000] parameter(0)
        y = f32[300,1000] parameter(1)
        t = tanh(x)
        r = tuple(add(t, y), multiply(t, y), t)
    """)
    executable = checked(text, tolerance=1e-6)
    assert kernel_count(executable) == 1
    assert executable.emit("loops").count("tanh.f32") <= 2  # whole vectors, and the rest


def test_a_value_read_at_another_row_is_stored_first():
    text = program("""
        x = f32[500,500] parameter(0)
        t = tanh(x)
        turned = transpose(t), dimensions={1,0}
        r = add(t, turned)
    """)
    assert kernel_count(checked(text, tolerance=1e-6)) == 2


def dense_layer(after):
    return program(f"""
        x = f32[250,192] parameter(0)
        w = f32[192,300] parameter(1)
        b = f32[300] parameter(2)
        product = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        bias = f32[250,300] broadcast(b), dimensions={{1}}
        h = add(product, bias)
        {after}
    """)


def test_a_bias_and_a_gelu_are_the_epilogue_of_their_dot():
    gelu = """
        half = f32[250,300] broadcast(f32[] constant(0.5)), dimensions={}
        scale = f32[250,300] broadcast(f32[] constant(0.70710678)), dimensions={}
        r = multiply(h, add(half, multiply(half, erf(multiply(h, scale)))))
    """
    assert kernel_count(checked(dense_layer(gelu), tolerance=1e-5)) == 1


def test_a_sum_over_a_dots_rows_is_no_epilogue():
    row_sums = "r = reduce(h, f32[] constant(0)), dimensions={1}, to_apply=add_f32"
    assert kernel_count(checked(dense_layer(row_sums))) == 2


def test_attention_is_one_kernel():
    assert kernel_count(checked((EXAMPLES / "attention.hlo").read_text(), tolerance=1e-5)) == 1


def test_pairwise_sums_keep_no_pairwise_array():
    text = program("""
        p = f32[700,3] parameter(0)
        mine = f32[700,700,3] broadcast(p), dimensions={0,2}
        theirs = f32[700,700,3] broadcast(p), dimensions={1,2}
        apart = subtract(mine, theirs)
        one = f32[] constant(1)
        squared = reduce(multiply(apart, apart), one), dimensions={2}, to_apply=add_f32
        weight = f32[700,700,3] broadcast(rsqrt(squared)), dimensions={0,1}
        r = reduce(multiply(weight, apart), f32[] constant(0)), dimensions={1}, to_apply=add_f32
    """)
    report = checked(text, tolerance=1e-5).explain()
    assert (len(report.kernels), report.temporary_bytes) == (1, 0)


@pytest.mark.parametrize("rows", [1024, 1021, 577])
@pytest.mark.parametrize("threads", [1, 3])
def test_column_sums_join_the_kernel_of_the_rows(rows, threads):
    text = program(f"""
        x = f32[{rows},512] parameter(0)
        zero = f32[] constant(0)
        sum = reduce(x, zero), dimensions={{1}}, to_apply=add_f32
        spread = f32[{rows},512] broadcast(sum), dimensions={{0}}
        y = subtract(x, spread)
        columns = reduce(y, zero), dimensions={{0}}, to_apply=add_f32
        r = tuple(y, columns)
    """)
    assert kernel_count(checked(text, threads=threads)) == 2


def test_a_given_fusion_is_fused_again_and_keeps_its_name():
    inner = "f { p = f32[4096] parameter(0) r = exponential(p) }"
    text = program("x = f32[4096] parameter(0) mine = f32[4096] fusion(negate(x)), kind=kLoop, calls=f", inner)
    assert [kernel.name for kernel in checked(text, tolerance=1e-6).explain().kernels] == ["mine"]


def halving_loop(size, trips=20, **options):
    body = f"""
        x = get-tuple-element(s), index=1
        half = f32[{size}] broadcast(f32[] constant(0.5)), dimensions={{}}
        r = tuple(next, sine(multiply(x, half)))
    """
    entry = f"""
        x = f32[{size}] parameter(0)
        end = while(tuple(s32[] constant(0), x)), condition=test, body=body
        r = get-tuple-element(end), index=1
    """
    return checked(program(entry, counted_loop(f"f32[{size}]", trips, body)), tolerance=1e-5, **options)


def test_a_loop_over_small_arrays_is_one_kernel():
    assert [kernel.stages for kernel in halving_loop(8).explain().kernels] == [("while",)]


def test_a_loop_over_large_arrays_is_a_step_of_the_program():
    assert "repeat:" in halving_loop(100_000, without=["cut-batches"]).emit("loops").rpartition("program:")[2]


def test_a_few_elementwise_trips_over_large_arrays_become_one_pass():
    assert kernel_count(halving_loop(100_000, trips=4)) == 1


def test_a_scalar_can_be_transposed():
    checked(program("x = f32[] parameter(0) t = transpose(x), dimensions={} r = negate(t)"), without="simplify")


@pytest.mark.parametrize(
    ("length", "more", "is_stored"), [(64, "", False), (48, "", True), (64, "both = tuple(r, negate(table))", True)]
)
def test_long_rows_are_gathered_again_by_each_reader_if_nothing_else_wants_their_table(length, more, is_stored):
    text = program(f"""table = f32[500,{length}] parameter(0) at = s32[400] parameter(1)
      rows = gather(table, at), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
        index_vector_dim=1, slice_sizes={{1,{length}}}
      r = concatenate(rows, negate(rows)), dimensions={{0}} {more}""")
    ops = [op for kernel in checked(text).explain().kernels for op in kernel.ops if op.opcode == "gather"]
    assert {op.placement == "inline" for op in ops} == {not is_stored}
