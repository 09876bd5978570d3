import subprocess
import sys

import pytest
from spirv.shaders import assembly
from typer.testing import CliRunner

from fusewright import spirv
from fusewright.errors import Error
from fusewright.tools.cli.spirv import app

SOURCE = "for i in range(n):\n  b[i] = 1\nfor i in range(n):\n  c[i] = b[i]\nfor i in range(n):\n  c[i] = b[i + 1]"


def invoke(line, **options):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False, **options)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.spvasm").write_text(assembly(SOURCE, restrict=""))
    assert invoke("as in.spvasm -o in.spv --target-env vulkan1.1").exit_code == 0


def test_as_dis_and_val_through_pipes(tmp_path):
    binary = (tmp_path / "in.spv").read_bytes()
    text = invoke("dis --raw-id", input=binary).stdout
    assert "; Version: 1.3" in text and "%main" not in text
    assert invoke("dis in.spv --no-header").stdout.split()[0] == "OpCapability"
    assert invoke("as - -o - --target-env=spv1.3 --preserve-numeric-ids", input=text).stdout_bytes == binary
    result = invoke("val -", input=binary)
    assert (result.exit_code, result.output) == (0, "")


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
    assert invoke(f"opt {flags} in.spv -o out.spv").exit_code == 0
    text = invoke("dis out.spv").stdout
    assert (text.count("OpLoopMerge"), "OpPhi" in text) == (loops, has_phis)


def test_explain_names_the_access_and_its_line():
    fused, refused = invoke("opt in.spv --loop-fusion --assume-no-aliasing --explain -o out.spv").stdout.splitlines()
    assert fused.startswith("main: loops %") and fused.endswith(": fused")
    assert all(part in refused for part in ("not fused", "read of b", "(line 6)", "write to b", "(line 2)"))


def test_explain_keeps_out_of_a_piped_binary():
    spirv.validate(spirv.read(invoke("opt in.spv --loop-fusion --explain -o -").stdout_bytes))


@pytest.mark.parametrize("flags", ["--loop-fusion=0", "--loop-fusion=many", "--explain", "--target-env dx12"])
def test_wrong_command_lines(flags):
    assert invoke(f"opt in.spv {flags} -o out.spv").exit_code == 2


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
    with pytest.raises(Error, match=message):
        invoke(line)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.spv", "in.spv", "in.spvasm"]


def test_opt_does_not_write_an_invalid_result(tmp_path, monkeypatch):
    monkeypatch.setattr(spirv, "promote_locals", lambda module: module.functions[0].blocks.pop())
    with pytest.raises(Error, match="a bug in Fusewright"):
        invoke("opt in.spv --ssa-rewrite -o out.spv")
    assert not (tmp_path / "out.spv").exists()


def test_the_commands_do_not_load_llvm():
    program = """if True:
        import sys
        from fusewright.tools.cli.spirv import app
        app(["opt", "in.spv", "--loop-fusion", "-o", "out.spv"], standalone_mode=False)
        print("fusewright.spirv" in sys.modules, "llvmlite" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["True", "False"]
