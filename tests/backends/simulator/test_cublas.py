import ml_dtypes
import numpy as np
import pytest

from fusewright.backends.cuda.simulator import Memory, SimulationError
from fusewright.backends.cuda.simulator.cublas import gemm_strided_batched_ex

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "complex64": 4, "complex128": 5, "int32": 10}
DATA_TYPES["bfloat16"] = 14


def gemm(x, y, z, scale, compute_type, **changes):
    """Returns 2 x y + 3 z, with x stored transposed and conjugated, and y shared by the batch."""
    memory, arguments = Memory(), {}
    for name, array in zip("abc", (x.conj() if x.dtype.kind == "c" else x, y.T, z.swapaxes(1, 2))):
        arguments[name] = memory.allocate(array.nbytes)
        stored = memory.view(arguments[name], array.nbytes).view(array.dtype).reshape(array.shape)
        stored[...] = array
        arguments |= {f"{name}_type": DATA_TYPES[array.dtype.name], f"ld{name}": array.shape[-1]}
    (count, m, k), n = x.shape, y.shape[1]
    arguments |= {"transa": 2, "transb": 0, "m": m, "n": n, "k": k, "batch_count": count, "algo": -1}
    arguments |= {"stride_a": m * k, "stride_b": 0, "stride_c": m * n, "compute_type": compute_type}
    arguments |= {"alpha": np.array(2, scale).tobytes(), "beta": np.array(3, scale).tobytes()}
    gemm_strided_batched_ex(memory, **arguments | changes)
    return stored.swapaxes(1, 2)


def operands(dtype, result):
    random = np.random.default_rng(0)
    x, y, z = (random.integers(-3, 4, shape) for shape in ((2, 3, 4), (4, 5), (2, 3, 5)))
    return (x + 1j if np.dtype(dtype).kind == "c" else x).astype(dtype), y.astype(dtype), z.astype(result)


@pytest.mark.parametrize(
    ("dtype", "result", "scale", "compute_type"),
    [
        ("f2", "f2", "f4", 68),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, "f4", 68),
        (ml_dtypes.bfloat16, "f4", "f4", 68),
        ("f4", "f4", "f4", 69),
        ("f8", "f8", "f8", 70),
        ("c8", "c8", "c8", 77),
        ("c16", "c16", "c16", 70),
        ("i1", "i4", "i4", 72),
    ],
)
def test_types(dtype, result, scale, compute_type):
    x, y, z = operands(dtype, result)
    got = gemm(x, y, z, scale, compute_type)
    np.testing.assert_array_equal(got.astype("c16"), 2 * x.astype("c16") @ y.astype("c16") + 3 * z.astype("c16"))


def test_only_tf32_drops_bits_and_a_zero_beta_ignores_nan():
    x, y, z = np.full((1, 1, 1), 1 + 2**-12, "f4"), np.ones((1, 1), "f4"), np.full((1, 1, 1), np.nan, "f4")
    assert gemm(x, y, z, "f4", 68, beta=bytes(4)).item() == 2 + 2**-11
    assert gemm(x, y, z, "f4", 77, beta=bytes(4)).item() == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lda": 3}, "INVALID_VALUE: lda"),
        ({"ldc": 2}, "INVALID_VALUE: ldc"),
        ({"k": -1}, "INVALID_VALUE: k"),
        ({"transb": 3}, "INVALID_VALUE: transb"),
        ({"alpha": bytes(8)}, "INVALID_VALUE: alpha"),
        ({"c_type": 0}, "NOT_SUPPORTED"),
        ({"ldb": 5}, "multiples of 4"),
        ({"stride_c": 16}, "out-of-bounds"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(SimulationError, match=message):
        gemm(*operands("i1", "i4"), "i4", 72, **changes)
