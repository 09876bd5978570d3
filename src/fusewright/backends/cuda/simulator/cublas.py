"""A stand-in for cuBLAS's strided batched GEMM, on simulated memory. It knows the real types that dots give it."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fusewright.backends.cuda.simulator.memory import Memory, SimulationError

# The values of cudaDataType_t and cublasComputeType_t.
_F32, _F64, _F16, _BF16 = 0, 1, 2, 14
_IN_F32, _IN_F64, _IN_TF32 = 68, 70, 77
_DTYPES: dict[int, Any] = {_F32: np.float32, _F64: np.float64, _F16: np.float16, _BF16: ml_dtypes.bfloat16}
# From the compute type and the operands' type, to that of alpha and beta. The result has either of the last two.
_SUM_TYPES = {
    **{(_IN_F32, operands): _F32 for operands in (_F16, _BF16, _F32)},
    (_IN_TF32, _F32): _F32,
    (_IN_F64, _F64): _F64,
}
_DEFAULT_ALGORITHM = -1
_LARGEST_INT = 2**31 - 1


def gemm_strided_batched_ex(
    memory: Memory,
    transa: int,
    transb: int,
    m: int,
    n: int,
    k: int,
    alpha: bytes,
    a: int,
    a_type: int,
    lda: int,
    stride_a: int,
    b: int,
    b_type: int,
    ldb: int,
    stride_b: int,
    beta: bytes,
    c: int,
    c_type: int,
    ldc: int,
    stride_c: int,
    batch_count: int,
    compute_type: int,
    algo: int,
) -> None:
    """C = op(A) op(B). `alpha` and `beta` are the bytes that cuBLAS's host pointers would point to."""
    a_size, b_size = (k, m) if transa else (m, k), (n, k) if transb else (k, n)
    ranges = [("transa", transa, 0, 1), ("transb", transb, 0, 1)]
    for name, size in (("m", m), ("n", n), ("k", k), ("batchCount", batch_count)):
        ranges.append((name, size, 1, _LARGEST_INT))
    for name, leading, rows in (("lda", lda, a_size[0]), ("ldb", ldb, b_size[0]), ("ldc", ldc, m)):
        ranges.append((name, leading, rows, _LARGEST_INT))
    for name, value, least, most in ranges:
        if not least <= value <= most:
            raise _refusal("INVALID_VALUE", f"{name} is {value}, but must be from {least} to {most}")
    sum_type = _SUM_TYPES.get((compute_type, a_type))
    if sum_type is None or c_type not in (sum_type, a_type) or b_type != a_type:
        raise _refusal("NOT_SUPPORTED", f"compute type {compute_type} with data types {a_type}, {b_type} and {c_type}")
    result = _matrices(memory, c, c_type, (m, n), ldc, stride_c, batch_count)
    one = _DTYPES[sum_type](1)
    if (alpha, beta, algo) != (one.tobytes(), bytes(one.itemsize), _DEFAULT_ALGORITHM):
        raise _refusal("NOT_SUPPORTED", f"alpha and beta must be 1 and 0 as {one.dtype}, with the default algorithm")
    with np.errstate(all="ignore"):
        left = _factor(_matrices(memory, a, a_type, a_size, lda, stride_a, batch_count), transa, compute_type)
        right = _factor(_matrices(memory, b, b_type, b_size, ldb, stride_b, batch_count), transb, compute_type)
        result[...] = left @ right


def _refusal(status: str, cause: str) -> SimulationError:
    return SimulationError(f"cublasGemmStridedBatchedEx gives CUBLAS_STATUS_{status}: {cause}")


def _matrices(
    memory: Memory, address: int, data_type: int, size: tuple[int, ...], leading: int, stride: int, count: int
) -> NDArray[Any]:
    dtype, (rows, columns) = np.dtype(_DTYPES[data_type]), size
    if address % dtype.itemsize:
        raise SimulationError(f"misaligned matrix of {dtype} at {address:#x}")
    data = memory.view(address, (stride * (count - 1) + leading * (columns - 1) + rows) * dtype.itemsize)
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    return np.ndarray((count, rows, columns), dtype, data, 0, strides)


def _factor(matrices: NDArray[Any], is_transposed: int, compute_type: int) -> NDArray[Any]:
    if matrices.itemsize < 4:
        matrices = matrices.astype(np.float32)
    if compute_type == _IN_TF32:
        rounded = (matrices.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)  # to 10 bits of fraction
        matrices = np.where(np.isnan(matrices), matrices, rounded)
    return matrices.swapaxes(1, 2) if is_transposed else matrices
