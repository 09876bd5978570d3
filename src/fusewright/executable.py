"""What `compile` returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusewright.errors import Error, suggestion
from fusewright.hlo.graph import Instruction, Module
from fusewright.options import Options
from fusewright.runtime.arguments import Signature
from fusewright.runtime.memory import check_fits

if TYPE_CHECKING:
    from fusewright.backends.cpu.compilation import Compilation
    from fusewright.report import Report


class Executable:
    """A compiled program. Call it with an array, or nested tuples of arrays, for each parameter."""

    _stages: tuple[str, ...]

    def __init__(self, module: Module, options: Options) -> None:
        self._module = module
        self._options = options
        self._signature = Signature(module.entry)

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError

    def emit(self, stage: str) -> str:
        """The program as text, at some stage of its compilation."""
        if stage not in self._stages:
            hint = suggestion(str(stage), self._stages) or f"; it has {', '.join(self._stages)}"
            raise Error(f"the {self._options.target} target has no stage {stage!r}{hint}")
        return self._emit(stage)

    def explain(self) -> Report:
        """The program's kernels and its temporary memory."""
        raise Error(f"the {self._options.target} target makes no kernels, so there is nothing to explain")

    def _emit(self, stage: str) -> str:
        return str(self._module)

    def __repr__(self) -> str:
        return f"<executable {self._module.name} for {self._options.target}>"


class Interpreted(Executable):
    _stages = ("hlo",)

    def __init__(self, module: Module, options: Options) -> None:
        from fusewright.interpreter import Interpreter

        super().__init__(module, options)
        self._interpreter = Interpreter(module, ftz=options.ftz)

    def __call__(self, *args: Any) -> Any:
        return self._signature.unflatten(self._interpreter.run(self._signature.flatten(args)))


class Native(Executable):
    _stages = ("hlo", "loops", "llvm", "asm")

    def __init__(self, module: Module, options: Options) -> None:
        from fusewright.backends.cpu.loading import Loaded
        from fusewright.backends.cpu.processors import find_processor

        super().__init__(module, options)
        self._processor = find_processor(options)
        parameters, result = [parameter.shape for parameter in module.entry.parameters], module.entry.root.shape
        compilation = self._compile()
        needed = compilation.native.arena_bytes + result.byte_size + sum(shape.byte_size for shape in parameters)
        check_fits(needed, f"'{module.name}'", _largest(module).place)
        binary = compilation.binary()
        self._loaded = None if self._processor.obstacle else Loaded(binary, parameters, result)
        self._is_flat = result.is_array or all(element.is_array for element in result.elements)
        takes_arrays = all(shape.is_array for shape in parameters)
        self._quick = self._loaded.call if self._loaded and takes_arrays else _decline

    def __call__(self, *args: Any) -> Any:
        try:
            result = self._quick(*args)
            if result is NotImplemented:
                result = self._call_after_converting(args)
        except MemoryError:
            raise Error(f"'{self._module.name}' ran out of memory") from None
        if result is None and self._loaded:
            self._loaded.raise_failure()
        return result if self._is_flat else self._signature.unflatten(result)

    def _call_after_converting(self, args: tuple[Any, ...]) -> Any:
        if self._loaded is None:
            raise Error(
                f"code for arch {self._options.arch!r} cannot run on this machine, which {self._processor.obstacle}"
            )
        return self._loaded.call(*self._signature.flatten(args))

    def explain(self) -> Report:
        from fusewright.report import describe

        compilation = self._compile()
        return describe(self._module.name, compilation.program, compilation.native.arena_bytes)

    def _emit(self, stage: str) -> str:
        from fusewright.backends.cpu.machine_code import translate
        from fusewright.lower.outline import fused_module
        from fusewright.program.printer import print_program

        compilation = self._compile()
        if stage == "hlo":
            return str(fused_module(compilation.normalized, compilation.dataflow))
        if stage == "loops":
            return print_program(compilation.program)
        return str(translate(compilation.native.text, self._processor, stage))

    def _compile(self) -> Compilation:
        from fusewright.backends.cpu.compilation import Compilation

        return Compilation(self._module, self._options, self._processor)


def _decline(*args: Any) -> Any:
    return NotImplemented


def _largest(module: Module) -> Instruction:
    instructions = (instruction for computation in module.computations() for instruction in computation.instructions)
    return max(instructions, key=lambda instruction: instruction.shape.byte_size)
