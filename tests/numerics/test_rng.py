import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import counted_loop, program

import fusewright as fw
from fusewright.tools.cli import main

DRAW = "f64[4] rng(f64[] constant(0), f64[] constant(1)), distribution=rng_uniform"
IN_A_LOOP = program(
    "loop = while(tuple(s32[] constant(0), f64[4] constant({0, 0, 0, 0}))), condition=test, body=body\n"
    "r = get-tuple-element(loop), index=1",
    counted_loop("f64[4]", 3, f"new = {DRAW}\nr = tuple(next, new)"),
)


def all_differ(draws):
    return np.unique(np.asarray(draws)).size == np.size(draws)


@pytest.mark.parametrize("text", [program(f"r = {DRAW}"), IN_A_LOOP], ids=["alone", "in a loop"])
def test_each_call_draws_new_numbers(target, text):
    fresh, cached = (fw.compile(text, target=target) for _ in range(2))
    assert all_differ([executable() for executable in (fresh, cached) * 3])


def test_the_interpreter_draws_new_numbers():
    executable = fw.compile(IN_A_LOOP, target="interpreter")
    assert all_differ([executable(), executable()])


def test_the_state_is_new_at_each_call():
    executable = fw.compile(program("r = u64[2] rng-get-and-update-state(), delta=1"))
    assert all_differ([executable(), executable()])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forked_processes_share_no_draws():
    executable = fw.compile(program(f"r = {DRAW}"))
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: executable(), range(200)))
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, executable().tobytes())
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with os.fdopen(reader, "rb") as pipe:
        assert all_differ([*draws, np.frombuffer(pipe.read()), executable()])


def test_a_program_that_draws_can_be_checked(tmp_path, capsys, monkeypatch):
    (tmp_path / "draws.hlo").write_text(IN_A_LOOP)
    monkeypatch.setattr("sys.argv", ["fusewright", "run", str(tmp_path / "draws.hlo"), "--check"])
    with pytest.raises(SystemExit) as stopped:
        main()
    assert not stopped.value.code and "agree" in capsys.readouterr().err
