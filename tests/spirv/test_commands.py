import io
import re
import shlex
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import pytest
from spirv.shaders import assembly

from fusewright import spirv
from fusewright.tools.cli import main

SOURCE = "for i in range(n):\n  b[i] = 1\nfor i in range(n):\n  c[i] = b[i]\nfor i in range(n):\n  c[i] = b[i + 1]"


class Outcome(NamedTuple):
    status: int
    output: bytes
    errors: str

    @property
    def text(self):
        return self.output.decode()


def invoke(line, data=b""):
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(each), "utf-8", write_through=True) for each in (data, b"", b"")
    )
    argv, status = ["fusewright", "spirv", *shlex.split(line)], 0
    with mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, stdout.buffer.getvalue(), stderr.buffer.getvalue().decode())


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.spvasm").write_text(assembly(SOURCE, restrict=""))
    assert invoke("as in.spvasm -o in.spv --target-env vulkan1.1").status == 0


def test_as_dis_and_val_through_pipes(tmp_path):
    binary = (tmp_path / "in.spv").read_bytes()
    text = invoke("dis --raw-id", binary).text
    assert "; Version: 1.3" in text and "%main" not in text
    assert invoke("dis in.spv --no-header").text.split()[0] == "OpCapability"
    assert invoke("as - -o - --target-env=spv1.3 --preserve-numeric-ids", text.encode()).output == binary
    assert invoke("val -", binary) == (0, b"", "")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_the_version_comes_from_the_text_unless_a_flag_gives_one(saved):
    text = saved(invoke("dis in.spv").text).encode()
    assert spirv.read(invoke("as -o -", text).output).version == (1, 3)
    assert spirv.read(invoke("as -o - --target-env vulkan1.2", text).output).version == (1, 5)


def test_the_layouts_of_dis(tmp_path):
    plain = invoke("dis in.spv --no-header").text
    assert invoke("dis in.spv --no-header --no-indent").text.splitlines() == [*map(str.lstrip, plain.splitlines())]
    assert invoke("dis in.spv --no-header --color --no-color").text == plain
    coloured = invoke("dis in.spv --no-header --no-color --color").text
    assert coloured != plain and re.sub("\x1b.*?m", "", coloured) == plain
    offsets = [int(line.split()[-1], 16) for line in invoke("dis in.spv --no-header --offsets").text.splitlines()]
    assert offsets[:2] == [20, 28] and offsets[-1] == (tmp_path / "in.spv").stat().st_size - 4


@pytest.mark.parametrize(
    "line",
    [
        "val --target-env vulkan1.3 --scalar-block-layout --relax-block-layout in.spv",
        "val --uniform-buffer-standard-layout --before-hlsl-legalization .",
        "opt --skip-validation --skip-block-layout --preserve-bindings in.spv -o out.spv",
        "opt in.spv --validate-after-all --strip-debug --strip-nonsemantic --loop-fusion --compact-ids -o out.spv",
    ],
)
def test_lines_from_build_scripts(line):
    assert invoke(line) == (0, b"", "")


@pytest.mark.parametrize("command", ["", "as", "dis", "val", "opt"])
def test_help_and_version(command):
    assert invoke(f"{command} -h").text.startswith("usage: fusewright spirv")
    assert invoke(f"{command} --version").text.startswith("Fusewright ")


def test_a_pass_that_we_lack_is_sent_to_spirv_opt():
    status, _, errors = invoke("opt -O --target-env vulkan1.2 --loop-fusion=9 --loop-unroll in.spv -o out.spv")
    assert status == 2 and "lacks -O, --loop-unroll" in errors
    assert errors.splitlines()[-1].strip() == (
        "spirv-opt -O --target-env vulkan1.2 --loop-unroll in.spv -o - | "
        "fusewright spirv opt - --target-env vulkan1.2 --loop-fusion=9 -o out.spv"
    )
    assert invoke("dis in.spv --nested-indent")[:2] == (2, b"")


def test_passes_run_in_the_order_given():
    def bound(flags):
        return spirv.read(invoke(f"opt in.spv {flags} -o -").output).bound

    assert bound("--ssa-rewrite --compact-ids") < bound("--compact-ids --ssa-rewrite")


def test_skipping_validation():
    invalid = spirv.write(spirv.assemble(assembly(SOURCE).replace("OpMemoryModel Logical GLSL450", "")))
    assert invoke("opt -o -", invalid).status == 1
    assert invoke("opt --skip-validation -o -", invalid).output == invalid
    broken = spirv.write(spirv.assemble(assembly(SOURCE).replace("OpReturn", "OpBranch %nowhere")))
    status, _, errors = invoke("opt --skip-validation --loop-fusion -o -", broken)
    assert status == 1 and "is not defined" in errors


@pytest.mark.parametrize(
    ("flags", "loops", "has_phis"),
    [
        ("", 3, False),
        ("--ssa-rewrite", 3, True),
        ("--loop-fusion", 3, True),
        ("--assume-no-aliasing --loop-fusion", 2, True),
        ("--assume-no-aliasing --loop-fusion=50", 2, True),
        ("--assume-no-aliasing --loop-fusion=1", 3, True),
    ],
)
def test_opt(flags, loops, has_phis):
    assert invoke(f"opt {flags} in.spv -o out.spv").status == 0
    text = invoke("dis out.spv").text
    assert (text.count("OpLoopMerge"), "OpPhi" in text) == (loops, has_phis)


def test_explain_names_the_access_and_its_line():
    fused, refused = invoke("opt in.spv --loop-fusion --assume-no-aliasing --explain -o out.spv").text.splitlines()
    assert fused.startswith("main: loops %") and fused.endswith(": fused")
    assert all(part in refused for part in ("not fused", "read of b", "(line 6)", "write to b", "(line 2)"))


def test_explain_keeps_out_of_a_piped_binary():
    spirv.validate(spirv.read(invoke("opt in.spv --loop-fusion --explain -o -").output))


@pytest.mark.parametrize("flags", ["--loop-fusion=0", "--loop-fusion=many", "--explain", "--target-env dx12"])
def test_wrong_command_lines(flags):
    assert invoke(f"opt in.spv {flags} -o out.spv").status == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("opt cut.spv --loop-fusion -o out.spv", r"cut.spv: at word \d+: truncated"),
        ("opt in.spvasm -o out.spv", "not a SPIR-V binary"),
        ("opt missing.spv -o out.spv", "cannot read"),
        ("opt in.spv -o nowhere/out.spv", "cannot write"),
        ("as in.spv", "binary file"),
        ("val in.spv --target-env vulkan1.0", "1.3 is too new"),
    ],
)
def test_a_failure_leaves_no_file(tmp_path, line, message):
    (tmp_path / "cut.spv").write_bytes((tmp_path / "in.spv").read_bytes()[:-4])
    status, _, errors = invoke(line)
    assert status == 1 and re.search(message, errors)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.spv", "in.spv", "in.spvasm"]


def test_opt_does_not_write_an_invalid_result(tmp_path, monkeypatch):
    monkeypatch.setattr(spirv, "promote_locals", lambda module: module.functions[0].blocks.pop())
    assert "a bug in Fusewright" in invoke("opt in.spv --ssa-rewrite -o out.spv").errors
    assert not (tmp_path / "out.spv").exists()


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [("val in.spv", {"fusewright.spirv.fusion", "fusewright.spirv.text"}), ("opt in.spv --loop-fusion -o x", set())],
)
def test_a_command_imports_only_what_it_needs(line, unwanted):
    program = "import sys; from fusewright.tools.cli import main; main(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program, "spirv", *line.split()], text=True).split())
    assert "fusewright.spirv.validation" in loaded
    assert not loaded & {"llvmlite", "numpy", "typer", "rich", *unwanted}


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_assembly_in_utf_16_is_not_called_binary(tmp_path, encoding):
    (tmp_path / "wide.spvasm").write_text("; SPIR-V\nOpCapability Shader\n", encoding)
    assert "wide.spvasm is in UTF-16; save it as UTF-8" in invoke("as wide.spvasm -o out.spv").errors
