"""A program's scheduled kernels, each as a module of its own."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import nullcontext
from typing import NamedTuple

from fusewright.backends.vulkan.features import Features
from fusewright.backends.vulkan.spirv.code import Code, Lacking, named
from fusewright.backends.vulkan.spirv.statements import KernelContext, StatementWriter
from fusewright.errors import Error
from fusewright.ir.graph.dtypes import PRED, U32
from fusewright.ir.indexing import Var
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import walk
from fusewright.ir.program import steps
from fusewright.options import Options
from fusewright.passes.schedule.dims import ceil_div
from fusewright.spirv import Id, disassemble, read, validate, write

_MOST_GROUPS = (1 << 31) - 1
_LONGEST_NAME = 100


class Entry(NamedTuple):
    """How a kernel is launched."""

    name: str  # of the first kernel with the same code
    groups: tuple[int, int, int]
    by_table: bool  # the one push constant is the address of a table of the arguments' addresses


class Kernels:
    def __init__(self, program: steps.Program, options: Options, features: Features) -> None:
        self._options, self._features = options, features
        self._taken: Counter[str] = Counter()
        self.entries: dict[ir.Kernel, Entry] = {}
        self.modules: dict[str, bytes] = {}  # by a name that is fit for a file, even where case is ignored
        self.first_names: dict[bytes, str] = {}
        for step in steps.walk(program.steps):
            if isinstance(step, steps.Launch) and step.kernel not in self.entries:
                try:
                    self.entries[step.kernel] = self._write(step.kernel, self._name(step.name))
                except Lacking as lacking:
                    feature, purpose = lacking.args
                    cause = f"'{step.name}' needs {purpose}, but {features.name} lacks {feature}"
                    raise Error(cause, step.computes[-1].place if step.computes else None) from None

    def disassembly(self) -> str:
        return "\n".join(f"; Kernel: {name}\n{disassemble(read(data))}" for name, data in self.modules.items())

    def _name(self, given: str) -> str:
        stem = wanted = re.sub(r"^(?![A-Za-z])", "k", re.sub(r"\W", "_", given[:_LONGEST_NAME], flags=re.ASCII))
        while self._taken[wanted.lower()]:
            self._taken[stem.lower()] += 1
            wanted = f"{stem}_{self._taken[stem.lower()]}"
        self._taken[wanted.lower()] = 1
        return wanted

    def _write(self, kernel: ir.Kernel, name: str) -> Entry:
        axes = {s.binding: s.axes[0] for s in walk(kernel.body) if isinstance(s, ir.Map)}
        group, thread = axes[ir.Binding.GROUPS], axes[ir.Binding.THREADS]
        rows = ceil_div(group.extent, self._features.group_counts[0])
        if rows > self._features.group_counts[1] or group.extent > _MOST_GROUPS:
            raise Lacking("so large a maxComputeWorkGroupCount", f"{group.extent:,} workgroups")
        columns = ceil_div(group.extent, rows)
        code = Code(self._features)
        context = KernelContext(code, kernel, self._options)
        main = code.function(None, [], lambda _: _write_main(context, kernel, group, thread, columns))
        code.set_mode("LocalSize", thread.extent, 1, 1)
        context.floats.set_controls()
        module = code.finish(main, name)
        data = self.modules[name] = write(module)
        if data not in self.first_names:
            validate(module)
            self.first_names[data] = name
        return Entry(self.first_names[data], (columns, rows, 1), context.parameters.by_table)


def _write_main(context: KernelContext, kernel: ir.Kernel, group: Var, thread: Var, columns: int) -> None:
    """Workgroups that are too many for one row come in several, the last of which may have some to spare."""
    code, writer = context.code, StatementWriter(context, kernel.body)
    word = code.type(U32)
    number, row, _ = _built_in(code, "WorkgroupId")
    if columns < group.extent:
        number = code.pure("OpIAdd", word, code.pure("OpIMul", word, row, code.word(columns)), number)
    writer.indices.define(group, number, U32)
    writer.indices.define(thread, _built_in(code, "LocalInvocationId")[0], U32)
    has_spare = group.extent % columns
    with (
        code.when(code.pure("OpULessThan", code.type(PRED), number, code.word(group.extent)))
        if has_spare
        else nullcontext()
    ):
        writer.write(kernel.body)


def _built_in(code: Code, name: str) -> list[Id]:
    variable = code.variable("Input", code.type(U32, 3))
    code.decorate(variable, "BuiltIn", named("BuiltIn", name))
    vector = code.make("OpLoad", code.type(U32, 3), variable)
    return [code.pure("OpCompositeExtract", code.type(U32), vector, n) for n in range(3)]
