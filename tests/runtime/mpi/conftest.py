import importlib.util
import os
import pickle
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RUN_RANKS = HERE.parents[2] / "scripts" / "run_ranks.py"
HANG_SECONDS = 300


def pytest_configure(config):
    config.addinivalue_line("markers", "more_ranks: launches that `make test` has no time for; ask with -m more_ranks")


def pytest_collection_modifyitems(config, items):
    if "more_ranks" not in config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("more_ranks")]


@pytest.fixture(scope="session")
def launch():
    """Runs Python with these arguments on so many ranks, and returns the exit status and all that was printed."""
    if not runpy.run_path(RUN_RANKS)["find_launcher"]() or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpi4py and mpiexec")

    def run(ranks, *arguments):
        command = [sys.executable, RUN_RANKS, str(ranks), *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=HERE, text=True, start_new_session=True, **pipes) as job:
            try:
                printed, _ = job.communicate(timeout=HANG_SECONDS)
            except BaseException:
                os.killpg(job.pid, signal.SIGKILL)
                raise
        return job.returncode, printed

    return run


@pytest.fixture(scope="session")
def on_ranks(launch, tmp_path_factory):
    """Runs a script that is given a folder, and returns what each rank pickled there."""

    def run(ranks, script, *arguments):
        folder = tmp_path_factory.mktemp("ranks")
        status, printed = launch(ranks, script, folder, *arguments)
        assert status == 0, printed
        return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(ranks)]

    return run
