"""Calls the math library where a long kernel seldom needs it. A function is then compiled once for a machine."""

from __future__ import annotations

import functools
from typing import Any

from fusewright.backends.cpu.branches import BranchingWriter
from fusewright.backends.cpu.instructions import CpuWriter
from fusewright.backends.llvm.addressing import Operand
from fusewright.backends.llvm.statements import SlowPaths
from fusewright.backends.llvm.symbols import DIGEST, Definition
from fusewright.backends.llvm.text import Body, scalar_type, vector_type
from fusewright.ir.graph.dtypes import DType
from fusewright.ir.kernel import ir
from fusewright.ir.targets import CpuTarget
from fusewright.passes.cost.code import ops_to_call

_Result = tuple[str, DType, Any]  # an op's opcode, type and detail


class CallingWriter(BranchingWriter):
    """Not for quick code, which may pass vectors in other registers."""

    def write_kernel(self, kernel: ir.Kernel) -> None:
        self._called = set(ops := ops_to_call(kernel.body))
        # Ops of the same arguments, such as a sine and a cosine, have most of their work in common.
        self._siblings: dict[tuple[ir.Value, ...], dict[_Result, None]] = {}
        for op in ops:
            self._siblings.setdefault(op.args, {})[op.opcode, op.dtype, op.detail] = None
        super().write_kernel(kernel)

    def _op(self, op: ir.Op) -> Operand:
        if op not in self._called:
            return super()._op(op)
        body, results, dtypes = self._body, tuple(self._siblings[op.args]), tuple(arg.dtype for arg in op.args)
        lanes = max(self._operand(arg).lanes for arg in op.args)
        function = body.use(_function(results, dtypes, lanes, self._target, self._ftz))
        args = ", ".join(f"{_type(arg.dtype, lanes)} {self._spread(arg, lanes)}" for arg in op.args)
        made = _struct(results, lanes)
        call = body.once(f"call {made} {function}({args})", body.depth)
        number = results.index((op.opcode, op.dtype, op.detail))
        return Operand(body.define(f"extractvalue {made} {call}, {number}"), lanes, body.depth)


def _type(dtype: DType, lanes: int) -> str:
    return vector_type(scalar_type(dtype), lanes)


def _struct(results: tuple[_Result, ...], lanes: int) -> str:
    return f"{{{', '.join(_type(dtype, lanes) for _, dtype, _ in results)}}}"


@functools.cache
def _function(
    results: tuple[_Result, ...], dtypes: tuple[DType, ...], lanes: int, target: CpuTarget, ftz: bool
) -> Definition:
    body, params = Body(), tuple(map(ir.Value, dtypes))
    ops = [ir.Op(opcode, dtype, params, detail) for opcode, dtype, detail in results]
    writer = CpuWriter(target, body, {}, SlowPaths(ftz), ftz)
    values = writer.inline(ir.Block(params, [*ops], tuple(ops)), [Operand(f"%a{n}", lanes) for n in range(len(params))])
    made, struct = _struct(results, lanes), "poison"
    for n, (op, value) in enumerate(zip(ops, values)):
        struct = body.define(f"insertvalue {made} {struct}, {_type(op.dtype, lanes)} {value.text}, {n}")
    body.line(f"ret {made} {struct}")
    name = f"{results[0][0]}.{DIGEST}"
    listed = ", ".join(f"{_type(dtype, lanes)} %a{n}" for n, dtype in enumerate(dtypes))
    function = body.finish(name, f"{made} @{name}({listed}) #0")
    function.is_hot = function.is_common = True
    return function
