"""The command lines of `fusewright spirv`. A flag of SPIRV-Tools means the same here, or is refused."""

from __future__ import annotations

import shlex
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

SUMMARY = "Assemble, disassemble, validate and optimise SPIR-V."

# The newest SPIR-V 1.x that each environment takes.
MINOR_VERSIONS = {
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
_PASSES = {
    "--ssa-rewrite": "turn local variables into SSA values",
    "--strip-debug": "remove sources, names, lines and debug information",
    "--strip-nonsemantic": "remove non-semantic instructions and reflection decorations",
    "--strip-reflect": SUPPRESS,  # the older name of the last
    "--compact-ids": "number the ids from 1, with no gaps",
}
_UNCHECKED_RULES = (
    *("--relax-block-layout", "--scalar-block-layout", "--skip-block-layout", "--uniform-buffer-standard-layout"),
    *("--workgroup-scalar-block-layout", "--relax-logical-pointer", "--allow-localsizeid"),
    *("--allow-offset-texture-operand", "--allow-vulkan-32-bit-bitwise"),
)
_NO_LIMIT = "unlimited"
_NEVER_REMOVED = ("--preserve-bindings", "--preserve-interface", "--preserve-spec-constants")


class Pass(NamedTuple):
    flag: str
    limit: int | None = None


class _Parser(ArgumentParser):
    """It remembers its flags, and answers to `--version`."""

    def __init__(self, **keywords: Any) -> None:
        self.flags: list[str] = []
        super().__init__(**keywords, allow_abbrev=False)
        self.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")

    def add_argument(self, *names: str, **keywords: Any) -> Action:
        self.flags += [name for name in names if name.startswith("-")]
        return super().add_argument(*names, **keywords)

    def switch(self, flag: str, purpose: str) -> None:
        self.add_argument(flag, action="store_true", help=purpose)


class _Version(Action):
    def __call__(self, parser: ArgumentParser, *_: Any) -> None:
        from importlib.metadata import version  # slow to import

        print(f"Fusewright {version('fusewright')}, for SPIR-V 1.0 to 1.6")
        parser.exit()


def parse(arguments: Sequence[str]) -> Namespace:
    """The options of one command. A wrong line ends the process with status 2."""
    top = _Parser(prog="fusewright spirv", description=SUMMARY)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {}
    for name, (summary, add_flags) in _COMMANDS.items():
        parser = parsers[name] = commands.add_parser(
            name, help=summary, description=summary, usage="%(prog)s [FLAGS] [FILE]"
        )
        parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="what to read; - is standard input")
        add_flags(parser)
    if not arguments:
        top.exit(2, top.format_help())
    # A value may follow --loop-fusion only after an equals sign, which argparse cannot say.
    words = [f"{word}={_NO_LIMIT}" if word == "--loop-fusion" else word for word in arguments]
    options, surplus = top.parse_known_args(words)
    parser = parsers[options.command]
    if unknown := [word for word in surplus if word.startswith("-") and word != "-"]:
        parser.error(_lacking(options, parser, unknown, arguments))
    if surplus:
        parser.error(f"it reads one file, but {options.file} is followed by {shlex.join(surplus)}")
    if options.command == "opt" and options.output is None:
        parser.error("say where to write the result, with -o")
    if options.command == "opt" and options.explain and not any(s.flag == "--loop-fusion" for s in options.passes):
        parser.error("--explain reports on --loop-fusion, which was not given")
    return options


def _lacking(options: Namespace, parser: _Parser, unknown: list[str], arguments: Sequence[str]) -> str:
    """What to do about flags that we do not have."""
    names = ", ".join(word.partition("=")[0] for word in unknown)
    if close := get_close_matches(unknown[0], parser.flags, n=1, cutoff=0.85):
        names += f" (did you mean {close[0]}?)"
    if options.command != "opt":
        return f"Fusewright lacks {names}; if that is a flag of spirv-{options.command}, use that tool for it"
    theirs, ours = [], []
    for previous, word in pairwise(arguments):
        is_ours = word.partition("=")[0] in parser.flags or previous in ("-o", "--target-env")
        is_shared = word.startswith(("--target-env", *_UNCHECKED_RULES)) or previous == "--target-env"
        is_only_theirs = word in _NEVER_REMOVED
        ours += [word] * (is_ours and not is_only_theirs)
        theirs += [word] * (not is_ours or is_shared or is_only_theirs)
    source = ["-"] * (options.file == "-" and "-" not in theirs)
    first, second = ["spirv-opt", *theirs, *source, "-o", "-"], ["fusewright", "spirv", "opt", "-", *ours]
    return (
        f"Fusewright is no general optimiser, and lacks {names}. Run spirv-opt for that, and pipe its result here:\n"
        f"  {shlex.join(first)} | {shlex.join(second)}"
    )


def _add_output(parser: _Parser, default: str | None) -> None:
    purpose = "the file to write; - is standard output" + (f" (default: {default})" if default else "")
    parser.add_argument("-o", dest="output", type=Path, default=default, metavar="OUT", help=purpose)


def _add_environment(parser: _Parser, purpose: str) -> None:
    parser.add_argument("--target-env", choices=MINOR_VERSIONS, metavar="ENV", help=f"such as vulkan1.2; {purpose}")


def _add_assembly(parser: _Parser) -> None:
    _add_output(parser, "out.spv")
    _add_environment(parser, "sets the version (default: that of the '; Version:' comment, or else 1.6)")
    parser.switch("--preserve-numeric-ids", "keep the numbers of ids such as %%12")


def _add_disassembly(parser: _Parser) -> None:
    _add_output(parser, "-")
    parser.switch("--raw-id", "show ids as numbers, not names")
    parser.switch("--no-header", "leave out the opening comments")
    parser.switch("--no-indent", "start each instruction at the margin")
    parser.switch("--offsets", "show each instruction's offset in bytes")
    parser.add_argument("--color", action="store_true", default=None, help="use colour, as on a terminal")
    parser.add_argument("--no-color", dest="color", action="store_false", default=None, help="use no colour")


def _add_validation(parser: _Parser) -> None:
    _add_environment(parser, "limits the version")
    purpose = "let stores and calls mix types that differ only in layout"
    parser.add_argument(
        "--relax-struct-store", "--before-hlsl-legalization", dest="relaxed", action="store_true", help=purpose
    )
    purpose = "these relax rules that only spirv-val checks"
    parser.add_argument(*_UNCHECKED_RULES, dest="unchecked", action="store_true", help=purpose)


def _add_optimisation(parser: _Parser) -> None:
    _add_output(parser, None)
    purpose = "fuse loops; --loop-fusion=N keeps each within N registers"
    parser.add_argument(
        "--loop-fusion", dest="passes", action="append", type=_fusion, default=[], metavar="[=N]", help=purpose
    )
    for flag, purpose in _PASSES.items():
        parser.add_argument(flag, dest="passes", action="append_const", const=Pass(flag), help=purpose)
    parser.switch("--assume-no-aliasing", "treat buffers as if each were declared restrict")
    parser.switch("--explain", "say why loops were fused or left apart")
    parser.switch("--skip-validation", "validate neither the input nor the result")
    parser.switch("--validate-after-all", "validate after each pass")
    parser.add_argument(*_NEVER_REMOVED, dest="preserved", action="store_true", help="no pass here removes these")
    _add_validation(parser)


def _fusion(limit: str) -> Pass:
    if limit == _NO_LIMIT:
        return Pass("--loop-fusion")
    if not (limit.isdecimal() and len(limit) < 20 and int(limit) > 0):
        raise ArgumentTypeError(f"'{limit}' is not a positive number of registers")
    return Pass("--loop-fusion", int(limit))


_COMMANDS = {
    "as": ("turn assembly text into a binary", _add_assembly),
    "dis": ("turn a binary into assembly text", _add_disassembly),
    "val": ("check a binary, or all in a folder; silence means that it passed", _add_validation),
    "opt": ("run passes on a binary, in the order given, validating it before and after", _add_optimisation),
}
