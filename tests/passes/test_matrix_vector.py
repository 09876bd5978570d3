"""Products of a matrix and one vector, and the slices that such loops take. All sums are exact."""

import pytest
from programs import arguments, checked, counted_loop, kernel_count, program

import fusewright as fw

PRODUCT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def loops(text, without=()):
    """For one processor, once this one has given the right values."""
    checked(text, tolerance=1e-5)
    return fw.compile(text, arch="x86-64-v3", threads=1, without=without).emit("loops")


@pytest.mark.parametrize(("size", "packed"), [(200, 200 * 200), (203, 203 * 224), (100, 100 * 100), (300, None)])
def test_a_loop_packs_its_matrix_only_if_the_second_cache_holds_it(size, packed):
    state = f"f32[{size},{size}], f32[{size}]"
    body = f"""a = get-tuple-element(s), index=1 x = get-tuple-element(s), index=2
      y = dot(a, x), {PRODUCT} r = tuple(next, a, y)"""
    entry = f"""a = f32[{size},{size}] parameter(0) x = f32[{size}] parameter(1)
      w = while(tuple(s32[] constant(0), a, x)), condition=test, body=body r = get-tuple-element(w), index=2"""
    first = loops(program(entry, counted_loop(state, 3, body))).partition("\n")[0]
    assert first.endswith(f"(p0: f32[{size * size}], p1: f32[{packed}]):") == bool(packed)


@pytest.mark.parametrize(("columns", "kernels"), [(7, 2), (1, 1)])
def test_a_column_is_gathered_before_a_product_rereads_it(columns, kernels):
    entry = f"""a = f32[300,301] parameter(0) b = f32[301,{columns}] parameter(1) k = s32[] parameter(2)
      column = dynamic-slice(b, s32[] constant(0), k), dynamic_slice_sizes={{301,1}}
      x = f32[301] reshape(column) r = dot(a, x), {PRODUCT}"""
    assert kernel_count(checked(program(entry), threads=1, without=["fuse"])) == kernels


@pytest.mark.parametrize(
    ("length", "after", "is_apart"), [(70, "tanh", True), (70, "negate", False), (12, "tanh", False)]
)
def test_costly_work_on_the_totals_of_long_rows_has_lanes_of_its_own(length, after, is_apart):
    entry = f"""a = f32[4001,{length}] parameter(0) x = f32[{length}] parameter(1) b = f32[4001] parameter(2)
      y = dot(a, x), {PRODUCT} r = add({after}(y), b)"""
    assert ("totals" in loops(program(entry))) == is_apart


@pytest.mark.parametrize(("length", "is_stored"), [(500, True), (20, False), (50_000, False)])
def test_a_roll_by_a_variable_amount_joins_its_parts_first_if_they_fit_the_cache(length, is_stored):
    entry = f"""x = f32[{length}] parameter(0) k = s32[] parameter(1)
      twice = concatenate(x, x), dimensions={{0}} r = dynamic-slice(twice, k), dynamic_slice_sizes={{{length}}}"""
    assert (f"f32[{2 * length}]" in loops(program(entry))) == is_stored


@pytest.mark.parametrize(("dtype", "starts"), [("s32", "2,1"), ("s8", "-3,100"), ("u64", "18446744073709551615,0")])
def test_a_gather_of_one_window_is_a_slice(dtype, starts):
    entry = f"""x = f32[5,6,7] parameter(0) at = opt-barrier({dtype}[1,2] constant({{{{{starts}}}}}))
      r = f32[2,1,6] gather(x, at), offset_dims={{0,2}}, collapsed_slice_dims={{2}}, start_index_map={{2,0}},
        index_vector_dim=1, slice_sizes={{2,6,1}}"""
    assert " gather(" not in checked(program(entry)).emit("hlo")


@pytest.mark.parametrize(("actions", "is_packed"), [(4, False), (40, True)])
def test_a_short_axis_that_is_reduced_next_is_not_packed_into_columns(actions, is_packed):
    state = f"f32[40,{actions},40], f32[40]"
    body = """a = get-tuple-element(s), index=1 x = get-tuple-element(s), index=2
      y = dot(a, x), lhs_contracting_dims={2}, rhs_contracting_dims={0}
      best = reduce(y, f32[] constant(-inf)), dimensions={1}, to_apply=max_f32 r = tuple(next, a, best)"""
    entry = f"""a = f32[40,{actions},40] parameter(0) x = f32[40] parameter(1)
      w = while(tuple(s32[] constant(0), a, x)), condition=test, body=body r = get-tuple-element(w), index=2"""
    code = loops(program(entry, counted_loop(state, 3, body)), without=["reorder-buffers"])
    assert ("= pick " in code.partition("while")[0]) == is_packed


def test_a_costly_function_of_a_column_sum_leaves_its_strips_wide():
    entry = """a = f32[256,128] parameter(0) x = f32[256] parameter(1)
      y = dot(x, a), lhs_contracting_dims={0}, rhs_contracting_dims={0} r = tanh(y)"""
    assert " < 64:" in loops(program(entry)).partition("lanes")[2].partition("\n")[0]


def test_a_roll_of_each_row_by_its_own_amount_needs_no_masks():
    entry = """x = s32[9,70] parameter(0) k = s32[9,1] parameter(1) twice = concatenate(x, x), dimensions={1}
      r = s32[9,70] gather(twice, k), offset_dims={1}, collapsed_slice_dims={}, start_index_map={1}, index_vector_dim=1,
        operand_batching_dims={0}, start_indices_batching_dims={0}, slice_sizes={1,70}"""
    assert "guarded" not in checked(program(entry)).emit("loops")


@pytest.mark.parametrize(("rows", "length", "is_cut"), [(17, 70_001, True), (17, 60_001, False), (70, 70_001, False)])
def test_a_few_long_rows_take_the_vector_a_block_at_a_time(rows, length, is_cut):
    text = program(f"a = f32[{rows},{length}] parameter(0) x = f32[{length}] parameter(1) r = dot(a, x), {PRODUCT}")
    checked(text, *arguments(text, whole=True), threads=3)
    assert ("partial" in fw.compile(text, threads=1).emit("loops")) == is_cut


@pytest.mark.parametrize(("rows", "is_swept"), [(21, True), (16, False)])
def test_a_few_dozen_long_rows_are_summed_a_few_at_a_time(monkeypatch, rows, is_swept):
    monkeypatch.setattr("fusewright.passes.cost.sums._HUGE_MATRIX_BYTES", 0)
    text = program(f"""a = f32[{rows},70001] parameter(0) x = f32[{rows}] parameter(1)
      r = dot(x, a), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}""")
    assert ("partial" in checked(text, *arguments(text, whole=True), threads=3).emit("loops")) == is_swept
