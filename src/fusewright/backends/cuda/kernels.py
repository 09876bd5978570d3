"""A program's scheduled kernels as one LLVM module, and that as PTX."""

from __future__ import annotations

from fusewright.backends.cuda.architectures import capability_of, ptx_version
from fusewright.backends.cuda.matrices import cleared_share
from fusewright.backends.cuda.statements import GpuWriter
from fusewright.backends.gpu.names import KernelNames
from fusewright.backends.gpu.script import Launch
from fusewright.backends.llvm.compiler import optimised
from fusewright.backends.llvm.statements import SlowPaths, stack_array
from fusewright.backends.llvm.symbols import module_text
from fusewright.backends.llvm.text import Body
from fusewright.errors import Error
from fusewright.ir.kernel import ir
from fusewright.ir.kernel.analysis import effects, walk
from fusewright.ir.program import steps
from fusewright.options import Options
from fusewright.passes.schedule.dims import ceil_div
from fusewright.passes.schedule.gpu.sizes import VECTOR_BYTES

_MOST_PARAMETERS = 4095
_MOST_GROUPS = (1 << 31) - 1
_RESERVED_WORDS = ("WARP_SZ", "function_name", "inlined_at")


class KernelModule:
    def __init__(self, program: steps.Program, options: Options, arch: str) -> None:
        self._options, self._arch = options, arch
        self._slow_paths = SlowPaths(options.ftz)
        self._names = KernelNames(_RESERVED_WORDS)
        self._definitions: list[str] = []
        self.entries: dict[ir.Kernel, Launch] = {}
        for step in steps.walk(program.steps):
            if isinstance(step, steps.Launch) and step.kernel not in self.entries:
                self.entries[step.kernel] = self._write(step)
        flush = ' "denormal-fp-math-f32"="preserve-sign,preserve-sign"' if options.ftz else ""
        attributes = f"attributes #0 = {{ nounwind{flush} }}"
        slow_paths = module_text((), self._slow_paths.functions.values())
        self._text = "\n".join([*self._definitions, slow_paths, attributes, ""])

    def translate(self, into: str) -> str:
        """As "ptx", or as the "llvm" that the code generator leaves, which is where loads and stores become vectors."""
        version = ptx_version(self._arch, max((len(kernel.params) for kernel in self.entries), default=0))
        with optimised(self._text, "nvptx64-nvidia-cuda", self._arch, f"+ptx{version}") as (module, machine):
            ptx = machine.emit_assembly(module)
            return str(ptx if into == "ptx" else module)

    def _write(self, launch: steps.Launch) -> Launch:
        kernel, body = launch.kernel, Body()
        statements = walk(kernel.body)
        sizes = {s.binding: s.axes[0].extent for s in statements if isinstance(s, ir.Map)}
        groups = sizes[ir.Binding.GROUPS]
        entry = Launch(self._names.new(launch.name), (groups, 1, 1), sizes[ir.Binding.THREADS])
        if len(kernel.params) > _MOST_PARAMETERS or groups > _MOST_GROUPS:
            cause = f"'{launch.name}' needs {len(kernel.params):,} arrays and {groups:,} blocks in one kernel"
            raise Error(f"{cause}, which is more than CUDA allows", launch.computes[-1].place)
        done = effects(kernel.body)
        pointers = {buffer: f"%p{n}" for n, buffer in enumerate(kernel.params)}
        for local in dict.fromkeys([*done.writes, *done.reads]):
            if isinstance(local, ir.SharedBuffer):
                pointers[local] = body.define(f"addrspacecast ptr addrspace(3) {self._shared(local)} to ptr")
            elif isinstance(local, ir.Sums):
                pointers[local] = cleared_share(body, local)
            elif local not in pointers:
                pointers[local] = stack_array(body, local)
        GpuWriter(body, pointers, self._slow_paths, self._options, capability_of(self._arch)).write(kernel.body)
        body.line("ret void")
        # LLVM takes it that a barrier leaves `noalias` memory as it is.
        written = "" if any(isinstance(s, ir.Barrier) for s in statements) else "noalias "
        writes = set(done.writes)
        params = ", ".join(
            f"ptr {written if buffer in writes else 'noalias readonly '}align {VECTOR_BYTES} {pointers[buffer]}"
            for buffer in kernel.params
        )
        header = f'ptx_kernel void @{entry.kernel}({params}) #0 "nvvm.reqntid"="{entry.threads}"'
        self._definitions.append(body.finish(entry.kernel, header).definition(""))
        return entry

    def _shared(self, buffer: ir.Buffer) -> str:
        name, size = f"@shared.{len(self._definitions)}", ceil_div(buffer.byte_size, VECTOR_BYTES) * VECTOR_BYTES
        self._definitions.append(f"{name} = internal addrspace(3) global [{size} x i8] undef, align {VECTOR_BYTES}")
        return name
