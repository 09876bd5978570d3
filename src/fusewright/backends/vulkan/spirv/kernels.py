"""A program's scheduled kernels, each as a module of its own."""

from __future__ import annotations

from fusewright.backends.gpu.names import KernelNames
from fusewright.backends.gpu.script import Launch
from fusewright.backends.vulkan.features import Features
from fusewright.backends.vulkan.shaders import Shader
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


class Kernels:
    def __init__(self, program: steps.Program, options: Options, features: Features) -> None:
        self._options, self._features = options, features
        names = KernelNames()
        self.entries: dict[ir.Kernel, Launch] = {}
        self.modules: dict[str, bytes] = {}
        self.shaders: dict[bytes, Shader] = {}  # each under the name of the first kernel that has its code
        for step in steps.walk(program.steps):
            if isinstance(step, steps.Launch) and step.kernel not in self.entries:
                try:
                    self.entries[step.kernel] = self._write(step.kernel, names.new(step.name))
                except Lacking as lacking:
                    feature, purpose = lacking.args
                    cause = f"'{step.name}' needs {purpose}, but {features.name} lacks {feature}"
                    raise Error(cause, step.computes[-1].place if step.computes else None) from None

    def disassembly(self) -> str:
        return "\n".join(f"; Kernel: {name}\n{disassemble(read(data))}" for name, data in self.modules.items())

    def _write(self, kernel: ir.Kernel, name: str) -> Launch:
        axes = {s.binding: s.axes[0] for s in walk(kernel.body) if isinstance(s, ir.Map)}
        group, thread = axes[ir.Binding.GROUPS], axes[ir.Binding.THREADS]
        rows = ceil_div(group.extent, self._features.group_counts[0])
        if rows > self._features.group_counts[1] or group.extent > _MOST_GROUPS:
            raise Lacking("so large a maxComputeWorkGroupCount", f"{group.extent:,} workgroups")
        columns = ceil_div(group.extent, rows)
        code = Code(self._features, any(isinstance(s, ir.OfMatrices) for s in walk(kernel.body)))
        context = KernelContext(code, kernel, self._options)
        main = code.function(None, [], lambda _: _write_main(context, kernel, group, thread, columns))
        code.set_mode("LocalSize", thread.extent, 1, 1)
        context.floats.set_controls()
        module = code.finish(main, name)
        data = self.modules[name] = write(module)
        if data not in self.shaders:
            validate(module)
            self.shaders[data] = Shader(name, data, needs_full_subgroups=_needs_subgroups(kernel))
        return Launch(self.shaders[data].name, (columns, rows, 1), thread.extent, context.parameters.by_table)


def _write_main(context: KernelContext, kernel: ir.Kernel, group: Var, thread: Var, columns: int) -> None:
    """Workgroups that are too many for one row come in several, the last of which may have some to spare."""
    code, writer = context.code, StatementWriter(context, kernel.body)
    word = code.type(U32)
    number, row, _ = _built_in(code, "WorkgroupId", 3)
    if columns < group.extent:
        number = code.pure("OpIAdd", word, code.pure("OpIMul", word, row, code.word(columns)), number)
    writer.indices.define(group, number, U32)
    writer.indices.define(thread, _thread_number(code, _needs_subgroups(kernel)), U32)
    if group.extent % columns:
        with code.when(code.pure("OpULessThan", code.type(PRED), number, code.word(group.extent))):
            writer.write(kernel.body)
    else:
        writer.write(kernel.body)


def _needs_subgroups(kernel: ir.Kernel) -> bool:
    return any(isinstance(statement, ir.Shuffle | ir.OfMatrices) for statement in walk(kernel.body))


def _thread_number(code: Code, by_subgroup: bool) -> Id:
    """Subgroups are to hold neighbouring numbers, but Vulkan may make a subgroup of any of a workgroup's invocations.

    So a kernel that needs them counts its threads subgroup by subgroup, which leaves no gap since those are all full.
    """
    if not by_subgroup:
        return _built_in(code, "LocalInvocationId", 3)[0]
    code.enable("GroupNonUniform")
    (subgroup,), (size,), (lane,) = (
        _built_in(code, name, 1) for name in ("SubgroupId", "SubgroupSize", "SubgroupLocalInvocationId")
    )
    return code.pure("OpIAdd", code.type(U32), code.pure("OpIMul", code.type(U32), subgroup, size), lane)


def _built_in(code: Code, name: str, count: int) -> list[Id]:
    variable = code.variable("Input", code.type(U32, count))
    code.decorate(variable, "BuiltIn", named("BuiltIn", name))
    value = code.make("OpLoad", code.type(U32, count), variable)
    return [code.pure("OpCompositeExtract", code.type(U32), value, n) for n in range(count)] if count > 1 else [value]
