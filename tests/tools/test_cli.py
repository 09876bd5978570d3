import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from programs import program

import fusewright as fw
from fusewright import spirv
from fusewright.tools.cli import arrays

EXAMPLES = Path(__file__).parents[2] / "examples"
DIFFERENCE = program("x = f32[2] parameter(0)\ny = f32[2] parameter(1)\nr = subtract(x, y)")
COUNTDOWN = """
    test { n = s32[] parameter(0) r = compare(n, s32[] constant(0)), direction=GT }
    body { n = s32[] parameter(0) r = s32[] custom-call(n), custom_call_target="cli_decrement" }
"""


@pytest.fixture
def command(command):
    Path("p.hlo").write_text(DIFFERENCE)
    return command


@pytest.mark.parametrize("inputs", ["--input a.npy b.npy", "-i a.npy -i b.npy", "--input both.npz", "-i numbered.npz"])
def test_run_takes_arguments_from_files(command, inputs):
    a, b = np.float32([5, 7]), np.float32([1, 2])
    np.save("a.npy", a)
    np.save("b.npy", b)
    np.savez("both.npz", z=a, y=b)
    np.savez("numbered.npz", arg1=b, note=1, arg0=a)
    assert command("run", "p.hlo", *inputs.split(), "--output", "out.npz") == (0, "out0: f32[2] = [4, 5]\n", "")
    assert np.load("out.npz")["out0"].tolist() == [4, 5]


def test_narrow_floats_go_in_and_out(command):
    np.save("x.npy", np.array([1.5, -2], ml_dtypes.bfloat16))
    text = program("x = bf16[2] parameter(0) r = negate(x)")
    assert command("run", "-", "-i", "x.npy", "-o", "y.npz", stdin=text)[1] == "out0: bf16[2] = [-1.5, 2]\n"
    assert command("run", "-", "-i", "y.npz", stdin=text)[1] == "out0: bf16[2] = [1.5, -2]\n"


def test_random_arguments_follow_the_seed(command):
    assert command("run", "p.hlo") == command("run", "p.hlo") != command("run", "p.hlo", "--seed", 1)


@pytest.mark.parametrize("name", ["attention", "mlp_train_step", "pendulum"])
def test_the_examples_agree_with_the_interpreter(command, name):
    status, out, err = command("run", EXAMPLES / f"{name}.hlo", "--check")
    assert (status, err) == (0, "The results agree with the interpreter.\n")
    assert "mean" in out


def test_the_check_names_what_differs():
    reference = np.float32([1, 2, np.nan])
    assert arrays.disagreement(np.float32([1, 2.000001, np.nan]), reference) is None
    assert arrays.disagreement(np.float32([1, 2.01, np.nan]), reference).startswith("[1] is 2.0")
    assert "1 of 2 differ" in arrays.disagreement(np.int32([1, 10**9]), np.int32([1, 10**9 + 1]))


@pytest.mark.parametrize(
    ("stage", "word"), [("hlo", "fusion("), ("loops", "subtract.f32"), ("llvm", "fsub"), ("asm", "sub")]
)
def test_compile_prints_each_stage(command, stage, word):
    assert word in command("compile", "p.hlo", "--emit", stage)[1]
    assert command("compile", "p.hlo", "--emit", stage, "-o", "out.txt") == (0, "", "")
    assert word in Path("out.txt").read_text()


def test_compile_writes_a_spirv_binary_for_each_kernel(command):
    words = ["compile", EXAMPLES / "mlp_train_step.hlo", "--target", "vulkan", "--emit", "spirv"]
    assert command(*words, "-o", "new/folder") == (0, "", "")
    printed = dict(kernel.split("\n", 1) for kernel in command(*words)[1].split("; Kernel: ")[1:])
    written = {file.stem: spirv.disassemble(spirv.read(file.read_bytes())) for file in Path("new/folder").glob("*.spv")}
    assert len(written) > 1
    assert {name: text.strip() for name, text in written.items()} == {
        name: text.strip() for name, text in printed.items()
    }


def test_explain_and_bench(command):
    assert "1 kernel, 0 temporary bytes" in command("explain", "p.hlo")[1]
    assert "median" in command("bench", "p.hlo", "--seconds", 0)[1]


def test_explain_gives_json_and_a_page(command):
    status, out, _ = command("explain", "p.hlo", "--json", "--html", "p.html")
    assert (status, [step["flops"] for step in json.loads(out)["steps"]]) == (0, [2])
    assert command("explain", "p.hlo", "--html", "-")[1] == Path("p.html").read_text()


def test_explain_profiles_on_the_arguments_given(command):
    text = program("n = s32[] parameter(0) r = while(n), condition=test, body=body", COUNTDOWN)
    np.save("n.npy", np.int32(37))
    fw.register_custom_call("cli_decrement", lambda n: n - np.int32(1))
    report = json.loads(command("explain", "-", "--profile", "-i", "n.npy", "--json", stdin=text)[1])
    assert [step["timing"]["calls"] for step in report["steps"] if step["kind"] == "host"] == [37]


def test_explain_takes_donation_into_account(command):
    text = program("x = f32[9] parameter(0) r = tuple(x)")
    assert "Copies" not in command("explain", "-", "--donate", 0, stdin=text)[1]
    assert "donate the argument" in command("explain", "-", stdin=text)[1]


def test_bad_input_names_the_place_and_shows_the_line(command):
    Path("p.hlo").write_text(DIFFERENCE.replace("subtract", "substract"))
    status, out, err = command("run", "p.hlo")
    assert (status, out) == (1, "")
    assert err.startswith("p.hlo:4:5: error: ")
    assert "did you mean 'subtract'" in err
    assert "r = substract(x, y)" in err


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("run missing.hlo", 1, "cannot read missing.hlo"),
        ("run p.hlo -i missing.npy", 1, "cannot read missing.npy"),
        ("run p.hlo -i p.hlo", 1, "not a .npy or .npz file"),
        ("run p.hlo -i wide.npy", 1, "takes 2 arrays"),
        ("run p.hlo -i wide.npy wide.npy", 1, "parameter 0 ('x') must be f32[2], but got f64[2]"),
        ("run p.hlo -o no/such/folder.npz", 1, "cannot write"),
        ("compile p.hlo --emit lvm", 1, "did you mean 'llvm'"),
        ("explain p.hlo --target interpreter", 1, "makes no kernels"),
        ("explain p.hlo --html no/such/folder.html", 1, "cannot write"),
        ("explain p.hlo -i wide.npy", 2, "--input is for --profile"),
        ("explain p.hlo --json --html -", 2, "both write"),
        ("compile p.hlo --target vulkan --emit spirv -o wide.npy", 1, "cannot make the folder wide.npy"),
        ("compile p.hlo --emit spirv -o out", 1, "the cpu target has no stage 'spirv'"),
        ("compile p.hlo", 2, "--emit"),
        ("run p.hlo wide.npy", 2, "unexpected argument"),
    ],
)
def test_mistakes(command, words, status, message):
    np.save("wide.npy", np.zeros(2))
    got, _, err = command(*words.split())
    assert got == status
    assert message in err


def test_slow_work_shows_progress_on_a_terminal():
    script = "from fusewright.tools.cli.progress import progress\nwith progress('Thinking'): input()"
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=theirs, env=environment
    ) as child:
        os.close(theirs)
        shown = b""
        while b"Thinking" not in shown:
            shown += os.read(ours, 1024)
        child.communicate(b"\n")
    os.close(ours)
    assert child.returncode == 0


def test_the_training_example_learns():
    lines = subprocess.run(
        [sys.executable, EXAMPLES / "train_mlp.py"], capture_output=True, check=True
    ).stdout.splitlines()
    first, *_, last = (float(line.split()[-1]) for line in lines)
    assert last < first / 3


OUTER = """func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?x?xf32> {
  %r = stablehlo.dot_general %x, %y, contracting_dims = [] x [] : (tensor<?xf32>, tensor<?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""


@pytest.mark.parametrize(
    ("words", "status", "shown"),
    [
        ("run - -i a.npy b.npy", 0, "f32[1,2] = [6, 8]"),
        ("run - --sizes 3", 0, "f32[3,3]"),
        ("explain - --json --sizes 3,5", 0, "f32[3,5]"),
        ("explain - --json -i a.npy b.npy", 0, "f32[1,2]"),
        ("compile - --emit hlo -i a.npy b.npy", 0, "f32[1,2]"),
        ("bench - --seconds 0 --sizes 3", 0, "median"),
        ("run - --sizes 3 -i a.npy b.npy", 1, "must be f32[3]"),
        ("run - --sizes 1,2,3", 1, "a number for each ? (2, in %x: tensor<?xf32>, %y"),
        ("run - -i a.npy", 1, "takes 2 arrays, but the input holds 1"),
        ("export - -o outer.o", 1, "<stdin>:1:17: error: the program has symbolic sizes"),
        ("run p.hlo --sizes 3", 1, "the parameters of p.hlo have none"),
    ],
)
def test_symbolic_sizes_come_from_the_input_or_a_flag(command, words, status, shown):
    np.save("a.npy", np.float32([2]))
    np.save("b.npy", np.float32([3, 4]))
    done = command(*words.split(), stdin=OUTER)
    assert (done[0], shown in done[1] + done[2]) == (status, True)
