"""Routines that are written out, against the interpreter, which calls LAPACK itself."""

import itertools

import numpy as np
import pytest
from backends.gpu.targets import CUDA, VULKAN, available
from programs import program

import fusewright as fw
from fusewright.ir import lapack

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def call(routine, results, *args, target="cpu", is_written_out=True, **letters):
    t, letter = {"f": ("f32", "s"), "d": ("f64", "d"), "F": ("c64", "c"), "D": ("c128", "z")}[args[0].dtype.char]
    settings = {name: f"{ord(x)} : ui8" if isinstance(x, str) else str(x).lower() for name, x in letters.items()}
    config = ", ".join(f"{name} = {setting}" for name, setting in settings.items())
    shapes = [f"{dtype or t}{[len(args[0]), *dims]}" for dtype, *dims in results]
    text = program(
        " ".join(f"p{n} = {t}{list(x.shape)} parameter({n})" for n, x in enumerate(args))
        + f" r = ({', '.join(shapes)}) custom-call({', '.join(f'p{n}' for n in range(len(args)))}),"
        + f' custom_call_target="lapack_{letter}{routine}_ffi",'
        + f" api_version=API_VERSION_TYPED_FFI, backend_config={{{config}}}"
    )
    executable = fw.compile(text, target=target)
    assert all(step.kind != "library" for step in executable.explain().steps) == is_written_out
    return executable(*args), fw.compile(text, target="interpreter")(*args)


def assert_close(got, wanted):
    for x, y in zip(got, wanted, strict=True):
        tolerance = 200 * np.finfo(y.dtype).eps if y.dtype.kind in "fc" else 0
        scale = np.abs(y).max(axis=tuple(range(1, y.ndim)), keepdims=True) if tolerance else 1
        np.testing.assert_allclose(x / np.where(scale, scale, 1), y / np.where(scale, scale, 1), rtol=0, atol=tolerance)


def matrices(batch, rows, columns, dtype="f4"):
    """With a column of zeros, and huge and tiny ones, among them."""
    a = RANDOM.normal(size=(batch, rows, columns))
    a[0, :, columns // 2] = 0
    a[1:3] *= np.array([1e30, 1e-30])[:, None, None]
    return a.astype(dtype)


@pytest.mark.parametrize(("rows", "columns", "dtype"), [(1, 1, "f4"), (3, 3, "f8"), (6, 4, "f4"), (3, 5, "f4")])
def test_lu_and_qr(rows, columns, dtype):
    a, short = matrices(19 if rows < 6 else 67, rows, columns, dtype), min(rows, columns)
    got, wanted = call("getrf", [("", rows, columns), ("s32", short), ("s32",)], a)
    assert wanted[2].any()
    assert_close(got, wanted)
    got, (reflectors, scales) = call("geqrf", [("", rows, columns), ("", short)], a)
    assert_close(got, [reflectors, scales])
    assert_close(*call("orgqr", [("", rows, short)], reflectors[..., :short], scales[:, : max(1, short - 1)]))


@pytest.mark.parametrize("parameter", ["cpu", *CUDA, *VULKAN])
@pytest.mark.parametrize("uplo", "LU")
def test_cholesky_reads_one_triangle_and_names_the_pivot_that_fails(uplo, parameter):
    a = RANDOM.normal(size=(70, 5, 5)).astype("f4")
    a = a @ a.mT + np.eye(5, dtype="f4") + (np.triu(a, 1) if uplo == "L" else np.tril(a, -1))
    a[0, 3, 3] = -1
    (factor, info), wanted = call("potrf", [("", 5, 5), ("s32",)], a, uplo=uplo, target=available(parameter))
    assert info[0] == 4
    assert_close([factor[1:], info], [wanted[0][1:], wanted[1]])


@pytest.mark.parametrize(("side", "uplo", "trans_x", "diag"), list(itertools.product("LR", "LU", "NT", "NU")))
def test_triangular_solves(side, uplo, trans_x, diag):
    a = RANDOM.normal(size=(2, 3, 3)) + 4 * np.eye(3)
    b = RANDOM.normal(size=(2, 3, 21) if side == "L" else (2, 21, 3))
    assert_close(*call("trsm", [("", *b.shape[1:])], a, b, side=side, uplo=uplo, trans_x=trans_x, diag=diag))


@pytest.mark.parametrize(
    ("batch", "side", "dtype", "is_written_out"),
    [(1025, 4, "c16", True), (1023, 2, "c8", False), (1024, 5, "c8", False)],
)
def test_complex_lu_in_a_large_batch(batch, side, dtype, is_written_out):
    a = (matrices(batch, side, side) + 1j * matrices(batch, side, side)).astype(dtype)
    got, wanted = call("getrf", [("", side, side), ("s32", side), ("s32",)], a, is_written_out=is_written_out)
    assert wanted[2].any()
    assert_close(got, wanted)


@pytest.mark.parametrize(("side", "trans_x"), ["LN", "LT", "LC", "RC"])
def test_complex_triangular_solves_in_a_large_batch(side, trans_x):
    a, b = RANDOM.uniform(-1, 1, size=(2, 1024, 2, 4)).astype("f4").view("c8")
    a += 3 * np.eye(2)
    assert_close(*call("trsm", [("", 2, 2)], a, b, side=side, uplo="U", trans_x=trans_x, diag="N"))


@pytest.mark.parametrize(("batch", "side", "is_written_out"), [(3, 7, False), (64, 7, True), (64, 13, False)])
def test_larger_matrices_need_a_batch_to_be_written_out(batch, side, is_written_out):
    a = np.tile(4 * np.eye(side, dtype="f4"), (batch, 1, 1))
    assert_close(*call("potrf", [("", side, side), ("s32",)], a, uplo="L", is_written_out=is_written_out))


def test_lu_treats_a_pivot_that_is_not_finite_as_lapack_does():
    a = np.array([[[np.nan, 1], [2, 3]], [[np.inf, 1], [np.inf, 3]]], "f4")
    (factors, *_), _ = call("getrf", [("", 2, 2), ("s32", 2), ("s32",)], a)
    np.testing.assert_array_equal(factors, [[[np.nan, 1], [2, 1]], [[np.inf, 1], [0, 3]]])


@pytest.mark.parametrize("parameter", ["cpu", *CUDA, *VULKAN])
def test_reflections_of_long_columns(parameter):
    a, c, target = matrices(8, 21, 3), matrices(8, 21, 2), available(parameter)
    got, (reflectors, scales) = call("geqrf", [("", 21, 3), ("", 3)], a, target=target)
    assert_close(got, [reflectors, scales])
    assert_close(*call("orgqr", [("", 21, 3)], reflectors, scales, target=target))
    assert_close(*call("ormqr", [("", 21, 2)], reflectors, scales, c, left=True, transpose=True, target=target))
    assert_close(*call("ormqr", [("", 21, 2)], reflectors, scales, c, left=True, transpose=False))


@pytest.mark.parametrize(
    ("side", "batch", "dtype", "uplo"),
    [(1, 4, "f4", "L"), (2, 9, "f4", "U"), (3, 67, "f8", "L"), (5, 67, "f8", "U")],
)
def test_eigensystems_have_lapacks_signs(side, batch, dtype, uplo):
    a = matrices(batch, side, side, dtype)
    a[0] = np.diag(np.arange(side, 0, -1))
    results = [("", side, side), ("", side), ("s32",)]
    (vectors, *got), (wanted, *rest) = call("syevd", results, a, mode="V", uplo=uplo)
    assert_close(got, rest)
    np.testing.assert_allclose(vectors, wanted, rtol=0, atol=np.finfo(dtype).eps ** 0.7)


@pytest.mark.parametrize("parameter", ["cpu", *CUDA, *VULKAN])
def test_an_eigensystem_that_never_converges_leaves_its_neighbours_alone(parameter):
    a, results = RANDOM.normal(size=(67, 3, 3)).astype("f4"), [("", 3, 3), ("", 3), ("s32",)]
    a[0, 1, 0] = np.nan
    (vectors, values, info), wanted = call("syevd", results, a, mode="V", uplo="L", target=available(parameter))
    assert info[0] > 0
    assert_close([values[1:], info[1:]], [wanted[1][1:], wanted[2][1:]])
    whole = np.tril(a) + np.tril(a, -1).mT
    assert_close([(whole @ vectors)[1:]], [(vectors * values[:, None])[1:]])


@pytest.mark.parametrize(
    ("rows", "columns", "mode", "is_written_out"), [(3, 3, "N", True), (2, 5, "N", True), (3, 3, "S", False)]
)
def test_singular_values_without_vectors(rows, columns, mode, is_written_out):
    a, short = matrices(67, rows, columns), min(rows, columns)
    a[3], a[4], a[5, 0, 0] = 0, 1, np.inf
    results = [("", rows, columns), ("", short), ("", rows, short), ("", short, columns), ("s32",)]
    got, wanted = call("gesdd", results, a, mode=mode, is_written_out=is_written_out)
    assert_close([got[1], got[4]], [wanted[1], wanted[4]])


@pytest.mark.parametrize(
    ("length", "sides", "is_written_out"), [(2, 1, True), (60, 2, True), (1, 1, False), (9, 21, True), (1, 5, False)]
)
def test_tridiagonal_solves(length, sides, is_written_out):
    below, diagonal, above = RANDOM.normal(size=(3, 37, length))
    b, results = RANDOM.normal(size=(37, length, sides)), [*[("", length)] * 3, ("", length, sides), ("s32",)]
    above[:, -1] = 1e300  # which is not part of the matrix
    diagonal[0, 0] = below[0, 1:2] = 0
    got, wanted = call("gtsv", results, below, diagonal, above, b, is_written_out=is_written_out)
    assert got[4][0] == wanted[4][0] == 1
    for x, y in zip(got, wanted):
        np.testing.assert_allclose(x[1:], y[1:], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(("side", "threads", "allowed"), [(20, 3, 1), (200, 3, 3), (200, 9, 5)])
def test_the_library_has_no_more_threads_than_allowed(side, threads, allowed, monkeypatch):
    counts, record = [5], lapack.record("spotrf")
    stand_in = lapack.Routine.from_buffer_copy(record)
    stand_in.count_threads = type(record.count_threads)(lambda: counts[-1])
    stand_in.set_threads = type(record.set_threads)(counts.append)
    monkeypatch.setattr(lapack, "record", lambda _: stand_in)
    text = program(
        f"x = f32[{side},{side}] parameter(0) r = (f32[{side},{side}], s32[]) custom-call(x),"
        ' custom_call_target="lapack_spotrf_ffi", api_version=API_VERSION_TYPED_FFI, backend_config={uplo = 76 : ui8}'
    )
    factor, _ = fw.compile(text, threads=threads)(4 * np.eye(side, dtype="f4"))
    np.testing.assert_array_equal(factor, 2 * np.eye(side))
    assert (min(counts), counts[-1]) == (allowed, 5)
