"""Elements that lie apart: the parts of complex numbers, and the columns of matrices."""

import numpy as np
import pytest
from programs import arguments, checked, kernel_count, program

import fusewright as fw


@pytest.mark.parametrize(("rows", "is_copied"), [(1, False), (32, True)])
@pytest.mark.parametrize("summed", [0, 1])
def test_a_complex_matrix_is_split_into_its_parts_only_if_it_is_reused(rows, is_copied, summed):
    text = program(f"""a = c64[{rows},200] parameter(0) b = c64[200,200] parameter(1)
        r = dot(a, b), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{summed}}}""")
    args = [x + 1j * x[:, ::-1] for x in arguments(text, whole=True)]
    checked(text, *args)
    assert ("f32[40000]" in fw.compile(text, without="fuse").emit("loops")) == is_copied


@pytest.mark.parametrize(("repeats", "is_copied"), [(64, True), (4, False)])
def test_a_column_that_is_read_many_times_is_stored_first(repeats, is_copied):
    text = program(f"""x = f32[300,50] parameter(0) column = slice(x), slice={{[0:300], [7:8]}}
        r = f32[{repeats},300] broadcast(f32[300] reshape(column)), dimensions={{1}}""")
    assert ("f32[300]" in checked(text).emit("loops")) == is_copied


@pytest.mark.parametrize(("width", "is_shared"), [(8, True), (2, False)])
def test_threads_share_a_short_loop_that_takes_a_line_for_each_element(width, is_shared):
    text = program(f"x = f32[30000,{width}] parameter(0) r = slice(x), slice={{[0:30000], [1:2]}}")
    assert ("tasks" in checked(text, threads=2).emit("loops")) == is_shared


def test_columns_are_gathered_a_row_at_a_time():
    text = program("""x = f64[100,5000] parameter(0) at = s32[3000] parameter(1)
        r = gather(x, at), offset_dims={0}, collapsed_slice_dims={1}, start_index_map={1}, index_vector_dim=1,
          slice_sizes={100,1}""")
    checked(text, arguments(text)[0], np.random.default_rng(0).integers(-9, 5009, 3000, np.int32))
    lines = fw.compile(text, arch="haswell", threads=1).emit("loops").split("\n")
    assert "< 100:" in lines[1]


@pytest.mark.parametrize(("t", "dtype"), [("c64", np.complex64), ("c128", np.complex128)])
@pytest.mark.parametrize(("size", "count"), [(128, 43), (999, 3), (999, 20_001)])
def test_both_parts_of_gathered_numbers_arrive(t, dtype, size, count):
    text = program(f"""x = {t}[{size}] parameter(0) at = s32[{count}] parameter(1)
        picked = gather(x, at), offset_dims={{}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1,
          slice_sizes={{1}}
        r = tuple(multiply(picked, picked), imag(picked))""")
    x = np.arange(2.0 * size).view(np.complex128).astype(dtype)
    checked(text, x, np.resize(np.int32([size - 1, 7, 0, size, -1, 50, 3]), count))


@pytest.mark.parametrize(("pixels", "passes"), [(100_003, 1), (10_003, 3)])
def test_the_channels_of_many_pixels_are_parted_in_one_pass(pixels, passes):
    text = program(f"x = f32[{pixels},3] parameter(0) r = transpose(x), dimensions={{1,0}}")
    lines = checked(text, tolerance=0, threads=1).emit("loops").splitlines()
    outermost = next(line for line in lines if line.lstrip().startswith("for"))
    assert outermost.endswith("< 3:") == (passes == 3)


@pytest.mark.parametrize(("rows", "tile"), [(2101, 64 * 64), (301, 32 * 32)])
def test_a_huge_transpose_goes_in_larger_tiles(any_arch, rows, tile):
    text = program(f"x = f32[{rows},1611] parameter(0) r = transpose(x), dimensions={{1,0}}")
    checked(text, tolerance=0)
    assert f"local t0: f32[{tile}]" in fw.compile(text, arch="znver3").emit("loops")


@pytest.mark.parametrize(("axis", "side", "is_stored"), [(1, 40, True), (1, 3, False), (0, 40, False)])
def test_indices_that_many_rows_use_are_worked_out_once(axis, side, is_stored):
    sizes = f"{side},1" if axis else f"1,{side}"
    text = program(f"""x = f32[{side},{side}] parameter(0) k = s32[9] parameter(1)
        at = remainder(multiply(k, k), add(k, k))
        r = gather(x, at), offset_dims={{{1 - axis}}}, collapsed_slice_dims={{{axis}}}, start_index_map={{{axis}}},
          index_vector_dim=1, slice_sizes={{{sizes}}}""")
    executable = checked(text, arguments(text)[0], np.arange(-4, 14, 2, dtype="i4"), without=["fuse"])
    assert kernel_count(executable) == 1 + is_stored
