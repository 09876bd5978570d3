"""The commands that take a tensor program. Each imports the compiler itself, so that `--help` is quick."""

from __future__ import annotations

import statistics
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fusewright.cli import cache as cache_commands
from fusewright.cli.files import write_file
from fusewright.cli.progress import progress
from fusewright.errors import Error

if TYPE_CHECKING:
    from fusewright.executable import Executable
    from fusewright.hlo.graph import Module

app = typer.Typer(
    help="Compile and run tensor programs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(cache_commands.app, name="cache")

File = Annotated[Path, typer.Argument(metavar="FILE", help="The program's text; - is standard input.")]
MoreInputs = Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)]
Inputs = Annotated[
    list[Path] | None,
    typer.Option("--input", "-i", metavar="A.npy|ALL.npz ...", help="The arguments, in order. Without, random ones."),
]
Seed = Annotated[int, typer.Option(min=0, help="For the random arguments.")]
TargetName = Annotated[str, typer.Option(help="cpu, cuda, cuda-sim, or interpreter for the NumPy reference.")]
Arch = Annotated[str | None, typer.Option(help="An LLVM processor name, such as sm_90. Without, this machine.")]
Ftz = Annotated[bool, typer.Option("--ftz", help="Flush subnormal floats to zero.")]
Contract = Annotated[bool, typer.Option(help="Let a multiply and an add round once.")]
Threads = Annotated[int | None, typer.Option(min=1, help="Without, the cores that this process may use.")]
MaxUnroll = Annotated[
    int | None, typer.Option(min=1, help="Most elements for one GPU thread. Without, 16 bytes' worth.")
]
UseCache = Annotated[bool, typer.Option(help="Look for compiled code on disk, and keep it there.")]


@app.command()
def run(
    file: File,
    more_inputs: MoreInputs = None,
    inputs: Inputs = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="OUT.npz", help="Save the results.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Compare with the interpreter.")] = False,
    seed: Seed = 0,
    target: TargetName = "cpu",
    ftz: Ftz = False,
    contract: Contract = True,
    threads: Threads = None,
    cache: UseCache = True,
) -> None:
    """Run a program, and summarise its results."""
    from fusewright.cli import arrays

    files = _input_files(inputs, more_inputs)
    module = _parse(file)
    executable = _compile(module, target=target, ftz=ftz, contract=contract, threads=threads, cache=cache)
    args = arrays.arguments(module.entry, files, seed)
    with progress("Running"):
        results = arrays.result_leaves(executable(*args))
    if output:
        arrays.save(output, results)
    for number, result in enumerate(results):
        print(f"out{number}: {arrays.summary(result)}", file=sys.stderr if str(output) == "-" else sys.stdout)
    if check:
        interpreter = _compile(module, target="interpreter", ftz=ftz)
        with progress("Running the interpreter"):
            expected = arrays.result_leaves(interpreter(*args))
        for number, pair in enumerate(zip(results, expected)):
            if problem := arrays.disagreement(*pair):
                raise Error(f"out{number}{problem}")
        print("The results agree with the interpreter.", file=sys.stderr)


@app.command("compile")
def compile_(
    file: File,
    emit: Annotated[str, typer.Option(metavar="STAGE", help="hlo (after fusion), loops, llvm, asm or ptx.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="- is standard output.")] = Path("-"),
    target: TargetName = "cpu",
    arch: Arch = None,
    ftz: Ftz = False,
    max_unroll: MaxUnroll = None,
    contract: Contract = True,
    threads: Threads = None,
    cache: UseCache = True,
) -> None:
    """Print a program as it is at some stage of its compilation."""
    executable = _compile(
        _parse(file),
        target=target,
        arch=arch,
        ftz=ftz,
        max_unroll=max_unroll,
        contract=contract,
        threads=threads,
        cache=cache,
    )
    with progress("Writing"):
        text = executable.emit(emit)
    write_file(output, text.encode())


@app.command()
def explain(
    file: File, target: TargetName = "cpu", arch: Arch = None, threads: Threads = None, cache: UseCache = True
) -> None:
    """List a program's kernels, and why each stands alone."""
    executable = _compile(_parse(file), target=target, arch=arch, threads=threads, cache=cache)
    with progress("Explaining"):
        report = executable.explain()
    print(report)


@app.command()
def bench(
    file: File,
    more_inputs: MoreInputs = None,
    inputs: Inputs = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to keep calling it.")] = 1.0,
    seed: Seed = 0,
    target: TargetName = "cpu",
    ftz: Ftz = False,
    contract: Contract = True,
    threads: Threads = None,
    cache: UseCache = True,
) -> None:
    """Time a program's compilation and its calls."""
    from fusewright.cli import arrays

    files = _input_files(inputs, more_inputs)
    module = _parse(file)
    start = time.perf_counter()
    executable = _compile(module, target=target, ftz=ftz, contract=contract, threads=threads, cache=cache)
    compiling = time.perf_counter() - start
    args = arrays.arguments(module.entry, files, seed)
    times: list[float] = []
    with progress("Timing"):
        executable(*args)
        deadline = time.perf_counter() + seconds
        while len(times) < 3 or time.perf_counter() < deadline:
            start = time.perf_counter()
            executable(*args)
            times.append(time.perf_counter() - start)
    print(f"compile  {_duration(compiling)}{', from the cache' * executable.was_cached}")
    print(f"call     {_duration(statistics.median(times))} median, {_duration(min(times))} best, of {len(times):,}")


def _input_files(inputs: list[Path] | None, more: list[Path] | None) -> list[Path]:
    """The parser gives an option one value, so those after the first of `--input` arrive as arguments."""
    if more and len(inputs or ()) != 1:
        raise typer.BadParameter(f"unexpected argument '{more[0]}'; arguments' files follow one --input")
    return [*(inputs or ()), *(more or ())]


def _parse(file: Path) -> Module:
    from fusewright.parsing import parse_named

    source, name = (sys.stdin.buffer.read(), "<stdin>") if str(file) == "-" else (file, None)
    with progress("Reading"):
        return parse_named(source, name)


def _compile(module: Module, **options: Any) -> Executable:
    from fusewright.api import compile

    with progress("Compiling"):
        return compile(module, **options)


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"
