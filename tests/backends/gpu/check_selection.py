"""`make test-gpu` must not pass on a machine where nothing ran on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest

@pytest.mark.parametrize("target", ["cuda-sim", "cuda"])
def test_one(target):
    {}

def test_that_needs_no_gpu():
    raise AssertionError
"""


@pytest.mark.parametrize(
    ("target", "body", "passes", "words"),
    [
        ("cuda-sim", "assert target == 'cuda-sim'", True, "1 passed"),
        ("cuda-sim", "pytest.skip('needs a real GPU')", False, "every test was skipped"),
        ("cuda", "pass", False, "no GPU was found for cuda"),
    ],
)
def test_a_run_passes_only_if_a_test_did(tmp_path, target, body, passes, words):
    (tmp_path / "test_it.py").write_text(TESTS.format(body))
    paths = os.pathsep.join([str(Path(__file__).parents[2]), *sys.path])
    variables = {"PYTHONPATH": paths, "CUDA_VISIBLE_DEVICES": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "conftest", f"--on={target}"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert (not done.returncode, words in done.stdout + done.stderr) == (passes, True), done
