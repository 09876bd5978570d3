"""Products of matrices on tensor cores, as SPV_KHR_cooperative_matrix spells them."""

from __future__ import annotations

import itertools

from fusewright.backends.vulkan.spirv.code import Code, named
from fusewright.backends.vulkan.spirv.memory import Memory
from fusewright.ir.graph.dtypes import BF16, DType
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.ir import MATRIX_SIDE
from fusewright.spirv.module import Id

_SIGNED = tuple(f"Matrix{name}SignedComponentsKHR" for name in ("A", "B", "C", "Result"))


class Matrices:
    def __init__(self, code: Code, memory: Memory) -> None:
        self._code, self._memory = code, memory
        self._squares: dict[tuple[ir.Sums, int], Id] = {}

    def multiply(self, product: ir.MultiplyMatrices) -> None:
        code, terms, square = self._code, ir.matrix_terms(product.dtype), self._square_type(product.sums)
        rows = self._load(product, product.rows, self._type(product.dtype, MATRIX_SIDE, terms, "A"), by_rows=True)
        columns = self._load(product, product.columns, self._type(product.dtype, terms, MATRIX_SIDE, "B"), False)
        signs = [named("CooperativeMatrixOperands", *_SIGNED)] * product.dtype.is_signed
        for number, (a, b) in enumerate(itertools.product(rows, columns)):
            variable = self._variable(product.sums, number)
            before = code.make("OpLoad", square, variable)
            code.do("OpStore", variable, code.make("OpCooperativeMatrixMulAddKHR", square, a, b, before, *signs))

    def store(self, store: ir.StoreMatrix) -> None:
        code = self._code
        sums = code.make("OpLoad", self._square_type(store.sums), self._variable(store.sums, store.square))
        pointer = self._memory.local(store.words, store.start)
        code.do("OpCooperativeMatrixStoreKHR", pointer, sums, *self._layout(store.words, store.pitch, by_rows=True))

    def _load(self, product: ir.MultiplyMatrices, factors: ir.Factors, type: Id, by_rows: bool) -> list[Id]:
        """`by_rows` says that each point is a row."""
        layout = self._layout(product.words, factors.pitch, by_rows != factors.is_turned)
        pointers = (self._memory.local(product.words, start) for start in factors.starts)
        return [self._code.make("OpCooperativeMatrixLoadKHR", type, pointer, *layout) for pointer in pointers]

    def _layout(self, words: ir.Buffer, pitch: int, by_rows: bool) -> list[int]:
        order = named("CooperativeMatrixLayout", "RowMajorKHR" if by_rows else "ColumnMajorKHR")
        return [self._code.word(order), self._code.word(pitch), *self._memory.local_access(words)]

    def _variable(self, sums: ir.Sums, number: int) -> Id:
        code, square = self._code, self._square_type(sums)
        if (sums, number) not in self._squares:
            zeros = code.declare("OpConstantNull", type=square)
            self._squares[sums, number] = code.variable("Function", square, zeros)
        return self._squares[sums, number]

    def _square_type(self, sums: ir.Sums) -> Id:
        return self._type(sums.dtype, MATRIX_SIDE, MATRIX_SIDE, "Accumulator")

    def _type(self, dtype: DType, rows: int, columns: int, use: str) -> Id:
        code = self._code
        code.enable("CooperativeMatrixKHR", "SPV_KHR_cooperative_matrix")
        numbers = named("Scope", "Subgroup"), rows, columns, named("CooperativeMatrixUse", f"Matrix{use}KHR")
        return code.declare("OpTypeCooperativeMatrixKHR", self._component(dtype), *map(code.word, numbers))

    def _component(self, dtype: DType) -> Id:
        code = self._code
        if dtype is BF16:
            code.enable("BFloat16TypeKHR", "SPV_KHR_bfloat16")
            code.enable("BFloat16CooperativeMatrixKHR")
            return code.declare("OpTypeFloat", 16, named("FPEncoding", "BFloat16KHR"))
        if dtype.bits == 8:
            code.enable("Int8")
            return code.declare("OpTypeInt", 8, 1)
        return code.type(dtype) if dtype.is_float else code.declare("OpTypeInt", 32, 1)
