"""What a large product does beforehand, and how its tasks are cut."""

import re

import pytest
from programs import checked, kernel_count, program

import fusewright as fw


def product(rows, depth, columns, t="f32", left="x", summed=1):
    dims = [rows, depth] if summed and left == "x" else [depth, rows]
    return program(f"""x = {t}{dims} parameter(0) y = {t}[{depth},{columns}] parameter(1)
        turned = transpose(x), dimensions={{1,0}}
        r = f32[{rows},{columns}] dot({left}, y), lhs_contracting_dims={{{summed}}}, rhs_contracting_dims={{0}}""")


@pytest.mark.parametrize("spelling", [{"left": "turned"}, {"summed": 0}])
@pytest.mark.parametrize(("columns", "is_copied"), [(390, True), (380, False)])
def test_a_factor_whose_terms_lie_apart_is_transposed_once_for_many_columns(spelling, columns, is_copied):
    assert kernel_count(checked(product(259, 385, columns, **spelling), threads=1)) == 1 + is_copied


def test_a_symmetric_product_is_not():
    text = program("""x = f32[400,390] parameter(0) t = transpose(x), dimensions={1,0}
        r = dot(t, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}""")
    assert kernel_count(checked(text, threads=1)) == 1


@pytest.mark.parametrize(("rows", "is_copied"), [(131, True), (120, False)])
def test_many_narrow_rows_are_widened_once(rows, is_copied):
    checked(text := product(rows, 515, 520, "bf16"))
    assert kernel_count(fw.compile(text, arch="znver3", threads=1)) == 1 + is_copied


@pytest.mark.parametrize("sizes", [(643, 885, 826), (28, 3031, 2264), (22, 2563, 1752), (656, 804, 538)])
def test_two_threads_get_as_many_tasks_each(sizes):
    loops = fw.compile(product(*sizes), threads=2, arch="znver3").emit("loops")
    assert int(re.search(r"tasks \w+ < (\d+)", loops)[1]) % 2 == 0


@pytest.mark.parametrize(("rows", "kernels"), [(512, 2), (2560, 1)])
def test_low_tiles_repack_heavy_factors_only_to_save_much_memory(rows, kernels):
    text = program(f"""x = f32[{rows},256] parameter(0) a = f32[256,1024] parameter(1) b = f32[1024,256] parameter(2)
        h = dot(x, a), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        r = dot(tanh(h), b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}""")
    assert kernel_count(fw.compile(text, arch="znver3", threads=1)) == kernels


@pytest.mark.parametrize(("arch", "is_fetched"), [("znver4", True), ("znver3", False)])
def test_wide_tiles_read_a_stream_where_it_lies(any_arch, arch, is_fetched):
    loops = fw.compile(product(40, 2000, 1500), arch=arch).emit("loops")
    assert ("prefetch" in loops) == is_fetched


@pytest.mark.parametrize(("columns", "sums"), [(48, 8 * 3), (64, 6 * 4)])
def test_a_tile_computes_only_in_the_registers_that_its_columns_fill(any_arch, columns, sums):
    assert fw.compile(product(960, 200, columns), arch="znver4", cache=False).emit("asm").count("vfmadd") == sums


@pytest.mark.parametrize(("epilogue", "is_turned_back"), [("abs", True), ("tanh", False)])
def test_tiles_that_lie_across_the_result_are_turned_back_for_a_light_epilogue(epilogue, is_turned_back):
    text = program(f"""x = f32[32,900] parameter(0) y = f32[701,900] parameter(1)
        p = dot(x, y), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
        r = {epilogue}({epilogue}(p))""")
    checked(text, tolerance=1e-3)
    assert ("local t2: f32[64]" in fw.compile(text, arch="znver3").emit("loops")) == is_turned_back


@pytest.mark.parametrize(("depth", "columns", "is_tiled"), [(200, 7, False), (200, 13, True), (100, 7, True)])
def test_long_sums_for_a_few_columns_have_their_terms_in_lanes(depth, columns, is_tiled):
    checked(text := product(701, depth, columns), tolerance=1e-3)
    loops = fw.compile(text, arch="skylake-avx512").emit("loops")
    assert bool(re.search(rf"lanes \w+ < {columns}:", loops)) == is_tiled


@pytest.mark.parametrize(("rows", "depth", "in_slabs"), [(3000, 1500, True), (3000, 500, False), (300, 1500, False)])
def test_huge_deep_rows_are_not_read_again_for_each_panel(any_arch, rows, depth, in_slabs):
    loops = fw.compile(product(rows, depth, 300), arch="znver3").emit("loops")
    assert ("through memory" in loops) == in_slabs
