"""Products of matrices on tensor cores, by `ldmatrix` and `mma`, whose layouts are those of PTX's m16n8 shapes.

Of a matrix of 8 by 4 words, a lane holds word `lane % 4` of line `lane // 4`. Of 8 by 8 sums, it holds two neighbours.
"""

from __future__ import annotations

import itertools

from fusewright.backends.cuda.addressing import ThreadAddressing
from fusewright.backends.llvm.statements import stack_array
from fusewright.backends.llvm.text import Body, scalar_type
from fusewright.ir.graph.dtypes import BF16, F16, F32, S8, U8, DType
from fusewright.ir.indexing import Index, constant
from fusewright.ir.kernel import ir

_FIRST_WITH_THESE_SHAPES = 80
_MNEMONICS = {
    F16: "m16n8k16.row.col.f32.f16.f16.f32",
    BF16: "m16n8k16.row.col.f32.bf16.bf16.f32",
    S8: "m16n8k32.row.col.s32.s8.s8.s32",
    U8: "m16n8k32.row.col.s32.u8.u8.s32",
    F32: "m16n8k8.row.col.f32.tf32.tf32.f32",
}
# `mma` wants a factor's quarters in neighbouring registers. How many apart are the halves of its points, and its terms?
_OF_ROWS, _OF_COLUMNS = (1, 2), (2, 1)
_FOUR_WORDS = "{i32, i32, i32, i32}"


def matrix_types(capability: int, tf32: bool) -> tuple[DType, ...]:
    return tuple(dtype for dtype in _MNEMONICS if capability >= _FIRST_WITH_THESE_SHAPES and (tf32 or dtype is not F32))


def cleared_share(body: Body, sums: ir.Sums) -> str:
    """One thread's part of them."""
    share = ir.Buffer(sums.dtype, sums.size // sums.threads)
    pointer = stack_array(body, share)
    body.line(f"store [{share.size} x {scalar_type(share.dtype)}] zeroinitializer, ptr {pointer}")
    return pointer


class Matrices:
    def __init__(self, body: Body, memory: ThreadAddressing, thread: Index) -> None:
        self._body, self._memory, self._lane = body, memory, thread % 32

    def write(self, statement: ir.OfMatrices) -> None:
        if isinstance(statement, ir.MultiplyMatrices):
            self._multiply(statement)
        else:
            self._store(statement)

    def _multiply(self, product: ir.MultiplyMatrices) -> None:
        rows = [self._load(product.words, product.rows, start, _OF_ROWS) for start in product.rows.starts]
        columns = [self._load(product.words, product.columns, start, _OF_COLUMNS) for start in product.columns.starts]
        for square, (a, b) in enumerate(itertools.product(rows, columns)):
            for half in range(2):
                self._add_product(product, self._cells(product.sums, square, half), [*a, *b[2 * half :][:2]])

    def _store(self, store: ir.StoreMatrix) -> None:
        body, total = self._body, scalar_type(store.sums.dtype)
        for half in range(2):
            for n, cell in enumerate(self._cells(store.sums, store.square, half)):
                row, column = self._lane // 4 + n // 2 * 8, self._lane % 4 * 2 + (half * 8 + n % 2)
                pointer = self._memory.address(store.words, store.start + row * store.pitch + column)
                value = body.define(f"load {total}, ptr {cell}")
                body.line(f"store {total} {value}, ptr {pointer}, align {4 if n % 2 else 8}")

    def _cells(self, sums: ir.Sums, square: int, half: int) -> list[str]:
        """Of this thread's sums in the left or the right half of a square."""
        return [self._memory.address(sums, constant(square * 8 + half * 4 + n)) for n in range(4)]

    def _load(self, words: ir.Buffer, factors: ir.Factors, start: Index, apart: tuple[int, int]) -> list[str]:
        """Each eight lanes give the addresses of the lines of one quarter."""
        define = self._body.define
        down, right = (self._lane // (8 * distance) % 2 for distance in apart[:: -1 if factors.is_turned else 1])
        pointer = self._memory.address(words, start + (down * 8 + self._lane % 8) * factors.pitch + right * 4)
        shared = define(f"addrspacecast ptr {pointer} to ptr addrspace(3)")
        intrinsic = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * factors.is_turned}.b16.p3"
        loaded = define(f"call {_FOUR_WORDS} @{intrinsic}(ptr addrspace(3) {shared})")
        return [define(f"extractvalue {_FOUR_WORDS} {loaded}, {n}") for n in range(4)]

    def _add_product(self, product: ir.MultiplyMatrices, cells: list[str], factors: list[str]) -> None:
        """As PTX, since each of LLVM's intrinsics wants its words as another type."""
        body, total = self._body, scalar_type(product.sums.dtype)
        held, four = "f" if product.sums.dtype is F32 else "r", f"{{{', '.join([total] * 4)}}}"
        args = [f"i32 {word}" for word in factors]
        args += [f"{total} {body.define(f'load {total}, ptr {cell}')}" for cell in cells]
        groups = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
        text = f"mma.sync.aligned.{_MNEMONICS[product.dtype]} {groups};"
        constraints = ",".join([f"={held}"] * 4 + ["r"] * 6 + [held] * 4)
        made = body.define(f'call {four} asm "{text}", "{constraints}"({", ".join(args)}) convergent memory(none)')
        for n, cell in enumerate(cells):
            body.line(f"store {total} {body.define(f'extractvalue {four} {made}, {n}')}, ptr {cell}")
