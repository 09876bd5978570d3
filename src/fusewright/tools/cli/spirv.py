"""`fusewright spirv`: assemble, disassemble, validate and optimise, with the flags of SPIRV-Tools."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from fusewright.errors import Error
from fusewright.tools.cli.files import write_file

if TYPE_CHECKING:
    from fusewright.spirv import Module

app = typer.Typer(help="Assemble, disassemble, validate and optimise SPIR-V.", no_args_is_help=True)

# The newest SPIR-V 1.x that each environment takes.
_MINOR_VERSIONS = {
    **{f"spv1.{minor}": minor for minor in range(7)},
    "vulkan1.0": 0,
    "vulkan1.1": 3,
    "vulkan1.1spv1.4": 4,
    "vulkan1.2": 5,
    "vulkan1.3": 6,
    "vulkan1.4": 6,
    **{f"opengl{release}": 0 for release in ("4.0", "4.1", "4.2", "4.3", "4.5")},
    **{
        f"opencl{release}{profile}": 2 if release == "2.2" else 0
        for release in ("1.2", "2.0", "2.1", "2.2")
        for profile in ("", "embedded")
    },
}


def _known_environment(name: str) -> str:
    if name not in _MINOR_VERSIONS:
        raise typer.BadParameter(f"'{name}' is not one of {', '.join(_MINOR_VERSIONS)}")
    return name


Input = Annotated[str, typer.Argument(metavar="FILE", help="The file to read; - is standard input.")]
Output = Annotated[Path, typer.Option("-o", metavar="OUT", help="The file to write; - is standard output.")]
Environment = Annotated[
    str,
    typer.Option(
        "--target-env", metavar="ENV", callback=_known_environment, help="Sets the SPIR-V version, as in vulkan1.2."
    ),
]


@app.command("as")
def assemble(
    file: Input = "-",
    output: Output = Path("out.spv"),
    environment: Environment = "spv1.6",
    preserve_numeric_ids: Annotated[
        bool, typer.Option("--preserve-numeric-ids", help="Keep the numbers of ids such as %12.")
    ] = False,
) -> None:
    """Turn assembly text into a binary."""
    from fusewright import spirv

    name, data = _read(file)
    if b"\0" in data[:8]:
        raise Error(f"{name} is a binary file, not SPIR-V assembly text")
    text = data.decode("utf-8-sig", "surrogateescape")
    version = (1, _MINOR_VERSIONS[environment])
    write_file(
        output, spirv.write(spirv.assemble(text, name, version=version, preserve_numeric_ids=preserve_numeric_ids))
    )


@app.command("dis")
def disassemble(
    file: Input = "-",
    output: Output = Path("-"),
    raw_id: Annotated[bool, typer.Option("--raw-id", help="Show ids as numbers, not names.")] = False,
    no_header: Annotated[bool, typer.Option("--no-header", help="Leave out the opening comments.")] = False,
) -> None:
    """Turn a binary into assembly text."""
    from fusewright import spirv

    name, data = _read(file)
    text = spirv.disassemble(spirv.read(data, name), raw_id=raw_id, header=not no_header)
    write_file(output, text.encode("utf-8", "surrogateescape"))


@app.command("val")
def validate(file: Input = "-", environment: Environment = "spv1.6") -> None:
    """Check a binary's layout, ids, types and control flow. Silence means that it passed."""
    _read_valid(file, environment)


class _FusionLimitCommand(TyperCommand):
    """Typer has no option whose value is optional, so `--loop-fusion=N` is split into two options."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        split = []
        for argument in args:
            flag, equals, limit = argument.partition("=")
            split += [flag, f"--max-registers={limit}"] if flag == "--loop-fusion" and equals else [argument]
        return super().parse_args(ctx, split)


def _register_limit(limit: str | None) -> int | None:
    if limit is not None and not (limit.isdecimal() and len(limit) < 20 and int(limit) > 0):
        raise typer.BadParameter(f"'{limit}' is not a positive number of registers", param_hint="--loop-fusion")
    return None if limit is None else int(limit)


@app.command("opt", cls=_FusionLimitCommand)
def optimise(
    output: Output,
    file: Input = "-",
    ssa_rewrite: Annotated[bool, typer.Option("--ssa-rewrite", help="Turn local variables into SSA values.")] = False,
    loop_fusion: Annotated[
        bool, typer.Option("--loop-fusion", help="Fuse loops. --loop-fusion=N keeps each within N registers.")
    ] = False,
    limit: Annotated[str | None, typer.Option("--max-registers", hidden=True)] = None,
    assume_no_aliasing: Annotated[
        bool, typer.Option("--assume-no-aliasing", help="Treat buffers as if each were declared restrict.")
    ] = False,
    explain: Annotated[bool, typer.Option("--explain", help="Say why loops were fused or left apart.")] = False,
    environment: Environment = "spv1.6",
) -> None:
    """Transform a binary, validating it before and after."""
    from fusewright import spirv

    max_registers = _register_limit(limit)
    if explain and not loop_fusion:
        raise typer.BadParameter("it reports on --loop-fusion, which was not given", param_hint="--explain")
    module = _read_valid(file, environment)
    if ssa_rewrite:
        spirv.promote_locals(module)
    decisions = []
    if loop_fusion:
        decisions = spirv.fuse_loops(module, max_registers=max_registers, assume_no_aliasing=assume_no_aliasing)
    data = spirv.write(module)
    try:
        spirv.validate(spirv.read(data, "the result"))
    except Error as error:
        raise module.error(f"a bug in Fusewright made an invalid module, so none was written ({error})", None) from None
    write_file(output, data)
    if explain:
        for line in [*map(str, decisions)] or ["no loop has a neighbour to fuse with"]:
            typer.echo(line.encode("utf-8", "replace").decode(), err=str(output) == "-")


def _read(file: str) -> tuple[str, bytes]:
    """The name that messages give a file, and its contents."""
    try:
        return ("<stdin>", sys.stdin.buffer.read()) if file == "-" else (file, Path(file).read_bytes())
    except OSError as error:
        raise Error(f"cannot read {file}: {(error.strerror or str(error)).lower()}") from None


def _read_valid(file: str, environment: str) -> Module:
    from fusewright import spirv

    name, data = _read(file)
    module = spirv.read(data, name)
    if module.version[1] > _MINOR_VERSIONS[environment]:
        raise module.error(f"SPIR-V 1.{module.version[1]} is too new for {environment}", 1)
    spirv.validate(module)
    return module
