"""What the commands that take a tensor program have in common: their parameters, and compiling it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fusewright.errors import Error
from fusewright.tools.cli.progress import progress

if TYPE_CHECKING:
    from fusewright.api.executable import Executable
    from fusewright.ir.graph.modules import Module

Command = Callable[..., None]
CompileOptions = dict[str, Any]  # for `fw.compile`

File = Annotated[Path, typer.Argument(metavar="FILE", help="The program's text; - is standard input.")]
MoreInputs = Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)]
Inputs = Annotated[
    list[Path] | None,
    typer.Option("--input", "-i", metavar="A.npy|ALL.npz ...", help="The arguments, in order. Without, random ones."),
]
Sizes = Annotated[
    str | None,
    typer.Option(
        metavar="N[,N...]", help="A size for each ? in the parameters' types, or one for all. Without, --input's."
    ),
]
Seed = Annotated[int, typer.Option(min=0, help="For the random arguments.")]

_TargetName = Annotated[str, typer.Option(help="cpu, cuda, cuda-sim, vulkan, or interpreter for the NumPy reference.")]
_Arch = Annotated[str | None, typer.Option(help="An LLVM processor name, such as sm_90. Without, this machine.")]
Ftz = Annotated[bool, typer.Option("--ftz", help="Flush subnormal floats to zero.")]
Contract = Annotated[bool, typer.Option(help="Let a multiply and an add round once.")]
_Threads = Annotated[int | None, typer.Option(min=1, help="Without, the cores that this process may use.")]
_MaxUnroll = Annotated[
    int | None, typer.Option(min=1, help="Most elements for one GPU thread. Without, 16 bytes' worth.")
]
_Tf32 = Annotated[bool, typer.Option("--tf32", help="Let a GPU's f32 dots use TF32.")]
_Device = Annotated[int | None, typer.Option(min=0, help="Which GPU, as `fusewright devices` numbers them.")]
_UseCache = Annotated[bool, typer.Option(help="Look for compiled code on disk, and keep it there.")]
_Without = Annotated[
    list[str], typer.Option(metavar="NAME", help="Leave out an optional pass, or all; repeatable. See `passes`.")
]

_FLAGS = {
    "target": (_TargetName, "cpu"),
    "arch": (_Arch, None),
    "ftz": (Ftz, False),
    "contract": (Contract, True),
    "threads": (_Threads, None),
    "max_unroll": (_MaxUnroll, None),
    "tf32": (_Tf32, False),
    "device": (_Device, None),
    "cache": (_UseCache, True),
    "without": (_Without, ()),
}


def with_compile_flags(command: Command) -> Command:
    """Give the command a flag for each of the compiler's options. It gets them together, as its first argument."""
    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    flags = [inspect.Parameter(name, keyword, annotation=kind, default=value) for name, (kind, value) in _FLAGS.items()]

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        command({name: given.pop(name) for name in _FLAGS}, **given)

    gathering.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    gathering.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *flags)}
    return gathering


def input_files(inputs: list[Path] | None, more: list[Path] | None) -> list[Path]:
    """The parser gives an option one value, so those after the first of `--input` arrive as arguments."""
    if more and len(inputs or ()) != 1:
        raise typer.BadParameter(f"unexpected argument '{more[0]}'; arguments' files follow one --input")
    return [*(inputs or ()), *(more or ())]


def read_program(
    file: Path, sizes: str | None, arrays: Sequence[Any] | None, inputs_are_used: bool = True, as_rank: bool = False
) -> Module:
    """Symbolic sizes come from the flag, or else from the arrays of `--input`."""
    from fusewright.frontend.parsing import parse_named, template_of
    from fusewright.frontend.sharding.resolving import for_each_rank, for_one_process
    from fusewright.frontend.source import read_source
    from fusewright.tools.cli.sizes import parameter_shapes

    resolve = for_each_rank if as_rank else for_one_process
    with progress("Reading"):
        source = read_source(sys.stdin.buffer.read(), "<stdin>") if str(file) == "-" else read_source(file)
        template = template_of(source)
        if template and template.needs_sizes:
            return template.module(resolve, parameter_shapes(template, sizes, arrays))
        if sizes is not None:
            raise Error(f"--sizes is for symbolic sizes, and the parameters of {source.name} have none")
        if arrays is not None and not inputs_are_used:
            raise typer.BadParameter("--input is for --profile or symbolic sizes; here nothing runs, and none is")
        return template.module(resolve) if template else parse_named(source.text, source.name, resolve)


def compile_program(module: Module, **options: Any) -> Executable:
    from fusewright.api.compiling import compile

    with progress("Compiling"):
        return compile(module, **options)
