import importlib.util
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
# The first needs no network at all.
LAUNCHERS = ("mpiexec.gforker", "mpiexec")
SHARED_MEMORY_ONLY = {"UCX_TLS": "self,sm", "OMPI_MCA_btl": "self,sm", "OMPI_MCA_pml": "ob1"}
HANG_SECONDS = 300


def pytest_configure(config):
    config.addinivalue_line("markers", "more_ranks: launches that `make test` has no time for; ask with -m more_ranks")


def pytest_collection_modifyitems(config, items):
    if "more_ranks" not in config.option.markexpr:
        items[:] = [item for item in items if not item.get_closest_marker("more_ranks")]


@pytest.fixture(scope="session")
def launch():
    """Runs Python with these arguments on so many ranks, and returns the exit status and all that was printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = next(filter(None, (shutil.which(name, path=path) for name in LAUNCHERS)), None)
    if not launcher or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpi4py and mpiexec")

    def run(ranks, *arguments):
        command = [launcher, "-n", str(ranks), sys.executable, *map(str, arguments)]
        environment = {**os.environ, **SHARED_MEMORY_ONLY}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=HERE, env=environment, text=True, start_new_session=True, **pipes) as job:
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
