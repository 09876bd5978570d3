"""A stand-in for cuBLAS's strided batched GEMM, on simulated memory."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fusewright.backends.cuda.simulator.memory import Memory, SimulationError

# The values of cublasOperation_t, cudaDataType_t and cublasComputeType_t.
_AS_IS, _CONJUGATED = 0, 2
_F32, _F64, _F16, _S8, _C64, _C128, _S32, _BF16 = 0, 1, 2, 3, 4, 5, 10, 14
_IN_F32, _IN_F64, _IN_S32, _IN_TF32 = 68, 70, 72, 77
_PEDANTIC = {69: _IN_F32, 71: _IN_F64, 73: _IN_S32}

_DTYPES: dict[int, Any] = {
    _F32: np.float32,
    _F64: np.float64,
    _F16: np.float16,
    _S8: np.int8,
    _C64: np.complex64,
    _C128: np.complex128,
    _S32: np.int32,
    _BF16: ml_dtypes.bfloat16,
}
# From the compute type and the types of the operands and the result, to the type of alpha, beta and the sums.
_SCALE_TYPES = {
    **{(_IN_F32, narrow, result): _F32 for narrow in (_F16, _BF16) for result in (narrow, _F32)},
    **{(compute, single, single): single for compute in (_IN_F32, _IN_TF32) for single in (_F32, _C64)},
    **{(_IN_F64, double, double): double for double in (_F64, _C128)},
    (_IN_F32, _S8, _F32): _F32,
    (_IN_S32, _S8, _S32): _S32,
}
_ALGORITHMS = frozenset([*range(-1, 24), *range(99, 116)])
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
    """C = alpha op(A) op(B) + beta C. `alpha` and `beta` are the bytes that cuBLAS's host pointers would point to."""
    a_size = (m, k) if transa == _AS_IS else (k, m)
    b_size = (k, n) if transb == _AS_IS else (n, k)
    ranges = [("transa", transa, _AS_IS, _CONJUGATED), ("transb", transb, _AS_IS, _CONJUGATED)]
    ranges += [
        (name, size, 0, _LARGEST_INT) for name, size in (("m", m), ("n", n), ("k", k), ("batchCount", batch_count))
    ]
    for name, leading, rows in (("lda", lda, a_size[0]), ("ldb", ldb, b_size[0]), ("ldc", ldc, m)):
        ranges.append((name, leading, max(1, rows), _LARGEST_INT))
    for name, value, least, most in ranges:
        if not least <= value <= most:
            raise _refusal("INVALID_VALUE", f"{name} is {value}, but must be from {least} to {most}")
    if algo not in _ALGORITHMS:
        raise _refusal("INVALID_VALUE", f"there is no algorithm {algo}")
    scale_type = _SCALE_TYPES.get((_PEDANTIC.get(compute_type, compute_type), a_type, c_type))
    if scale_type is None or b_type != a_type:
        raise _refusal("NOT_SUPPORTED", f"compute type {compute_type} with data types {a_type}, {b_type} and {c_type}")
    if scale_type == _S32 and (a | b | lda | ldb | (stride_a | stride_b if batch_count > 1 else 0)) % 4:
        raise _refusal("NOT_SUPPORTED", "integer matrices must be aligned to 4 bytes, and lda and ldb multiples of 4")
    scale = np.dtype(_DTYPES[scale_type])
    if {len(alpha), len(beta)} != {scale.itemsize}:
        raise _refusal("INVALID_VALUE", f"alpha and beta must each be one {scale}")
    if 0 in (m, n, batch_count):
        return
    (product_scale,), (result_scale,) = np.frombuffer(alpha, scale), np.frombuffer(beta, scale)
    result = _matrices(memory, c, c_type, (m, n), ldc, stride_c, batch_count)
    total = np.zeros(result.shape, scale)
    with np.errstate(all="ignore"):
        if k and product_scale:
            left = _factor(_matrices(memory, a, a_type, a_size, lda, stride_a, batch_count), transa, compute_type)
            right = _factor(_matrices(memory, b, b_type, b_size, ldb, stride_b, batch_count), transb, compute_type)
            product = left @ right
            total = (product.astype(np.int64) if scale_type == _S32 else product).astype(scale)
            if product_scale != 1:  # a complex 1 would turn an infinity into NaN
                total *= product_scale
        if result_scale:  # otherwise C is not read, and may hold NaN
            total += result_scale * result.astype(scale)
        result[...] = total


def _refusal(status: str, cause: str) -> SimulationError:
    return SimulationError(f"cublasGemmStridedBatchedEx gives CUBLAS_STATUS_{status}: {cause}")


def _matrices(
    memory: Memory, address: int, data_type: int, size: tuple[int, ...], leading: int, stride: int, count: int
) -> NDArray[Any]:
    dtype, (rows, columns) = np.dtype(_DTYPES[data_type]), size
    if address % dtype.itemsize:
        raise SimulationError(f"misaligned matrix of {dtype} at {address:#x}")
    lowest, highest = sorted((0, stride * (count - 1)))
    extent = highest - lowest + leading * (columns - 1) + rows
    data = memory.view(address + lowest * dtype.itemsize, extent * dtype.itemsize)
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    return np.ndarray((count, rows, columns), dtype, data, -lowest * dtype.itemsize, strides)


def _factor(matrices: NDArray[Any], operation: int, compute_type: int) -> NDArray[Any]:
    """op(matrices), in a type that NumPy multiplies quickly. Sums of s8 products are exact in f64."""
    if matrices.itemsize < 4:
        matrices = matrices.astype(np.float64 if matrices.dtype == np.int8 else np.float32)
    if compute_type == _IN_TF32:
        parts = np.ascontiguousarray(matrices).view(np.float32)
        rounded = (parts.view(np.uint32) + 0x1000 & 0xFFFFE000).view(np.float32)  # to 10 bits of fraction
        matrices = np.where(np.isnan(parts), parts, rounded).view(matrices.dtype)
    if operation == _AS_IS:
        return matrices
    return (matrices.conj() if operation == _CONJUGATED else matrices).swapaxes(1, 2)
