"""Routines that are written out, against the interpreter, which calls LAPACK itself."""

import itertools

import numpy as np
import pytest
from backends.gpu.targets import CUDA, VULKAN, available
from programs import program

import fusewright as fw

RANDOM = np.random.default_rng(0)


def call(routine, results, *args, target="cpu", is_written_out=True, **letters):
    t = {"f": "f32", "d": "f64"}[args[0].dtype.char]
    config = ", ".join(f"{name} = {ord(letter)} : ui8" for name, letter in letters.items())
    shapes = [f"{dtype or t}{[*args[0].shape[:-2], *dims]}" for dtype, *dims in results]
    text = program(
        " ".join(f"p{n} = {t}{list(x.shape)} parameter({n})" for n, x in enumerate(args))
        + f" r = ({', '.join(shapes)}) custom-call({', '.join(f'p{n}' for n in range(len(args)))}),"
        + f' custom_call_target="lapack_{"s" if t == "f32" else "d"}{routine}_ffi",'
        + f" api_version=API_VERSION_TYPED_FFI, backend_config={{{config}}}"
    )
    executable = fw.compile(text, target=target)
    assert all(step.kind != "library" for step in executable.explain().steps) == is_written_out
    return executable(*args), fw.compile(text, target="interpreter")(*args)


def assert_close(got, wanted):
    for x, y in zip(got, wanted, strict=True):
        tolerance = 200 * np.finfo(y.dtype).eps if y.dtype.kind == "f" else 0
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


@pytest.mark.parametrize(("batch", "side", "is_written_out"), [(3, 7, False), (64, 7, True), (64, 13, False)])
def test_larger_matrices_need_a_batch_to_be_written_out(batch, side, is_written_out):
    a = np.tile(4 * np.eye(side, dtype="f4"), (batch, 1, 1))
    assert_close(*call("potrf", [("", side, side), ("s32",)], a, uplo="L", is_written_out=is_written_out))
