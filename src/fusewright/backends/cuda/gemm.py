"""One call of cublasGemmStridedBatchedEx, in cuBLAS's own numbers."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from fusewright.ir.graph.config import read_config
from fusewright.ir.graph.dtypes import F32, F64, DType
from fusewright.ir.graph.shapes import Shape
from fusewright.matmul import GemmPlan

DATA_TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}  # cudaDataType
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1


class Gemm(NamedTuple):
    plan: GemmPlan
    operand_type: int
    result_type: int
    compute_type: int

    @staticmethod
    def of(plan: GemmPlan, operands: DType, result: DType, tf32: bool) -> Gemm:
        """Narrow operands are summed in f32."""
        compute = COMPUTE_64F if operands is F64 else COMPUTE_32F_FAST_TF32 if tf32 and operands is F32 else COMPUTE_32F
        return Gemm(plan, DATA_TYPES[operands.name], DATA_TYPES[result.name], compute)

    def attributes(self) -> str:
        """As a custom call's `backend_config`."""
        numbers = {**self.plan._asdict(), **dict(zip(self._fields[1:], self[1:]))}
        return f"{{{', '.join(f'{name} = {str(number).lower()}' for name, number in numbers.items())}}}"

    @staticmethod
    def from_attributes(text: str) -> Gemm:
        numbers = read_config(text)
        return Gemm(GemmPlan(*(numbers.pop(name) for name in GemmPlan._fields)), **numbers)

    def arguments(self, *addresses: int) -> tuple[int | bytes, ...]:
        """Those after the handle. Alpha and beta are the bytes that their pointers lead to."""
        plan, (lhs, rhs, result) = self.plan, addresses
        a, b = (rhs, lhs) if plan.swapped else (lhs, rhs)
        one, zero = (struct.pack("d" if self.compute_type == COMPUTE_64F else "f", x) for x in (1, 0))
        return (
            *(int(plan.transpose_a), int(plan.transpose_b), plan.m, plan.n, plan.k),
            *(one, a, self.operand_type, plan.lda, plan.stride_a),
            *(b, self.operand_type, plan.ldb, plan.stride_b),
            *(zero, result, self.result_type, plan.ldc, plan.stride_c),
            *(plan.batch_count, self.compute_type, _DEFAULT_ALGORITHM),
        )

    def in_numpy(self, shape: Shape, lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        plan, result = self.plan, np.empty(shape.dims, np.float64 if shape.dtype is F64 else np.float32)

        def matrices(x: np.ndarray, rows: int, columns: int, leading: int, stride: int, turned: bool) -> np.ndarray:
            x = np.ascontiguousarray(x, result.dtype)
            steps = (stride, leading, 1) if turned else (stride, 1, leading)
            return np.ndarray((plan.batch_count, rows, columns), x.dtype, x, 0, [n * x.itemsize for n in steps])

        a, b = (rhs, lhs) if plan.swapped else (lhs, rhs)
        a = matrices(a, plan.m, plan.k, plan.lda, plan.stride_a, plan.transpose_a)
        b = matrices(b, plan.k, plan.n, plan.ldb, plan.stride_b, plan.transpose_b)
        matrices(result, plan.m, plan.n, plan.ldc, plan.stride_c, False)[...] = a @ b
        return result.astype(shape.dtype.numpy)
