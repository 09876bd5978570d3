"""A handler's OpenMP runtime is told, once, that the cores are shared."""

import os
import shutil
import subprocess
import sys

import pytest
from runtime.programs import in_new_process

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="needs gcc on Linux")

SOURCE = "void handler(int *x) {\n#pragma omp parallel\n{ if (x) *x = 1; } }"
SCRIPT = """
    import ctypes, sys, threading
    from fusewright.backends.cpu.ffi.openmp import share_cores_with

    library = ctypes.CDLL(sys.argv[1])
    for _ in range(2):
        share_cores_with(ctypes.cast(library.handler, ctypes.c_void_p).value)
    print(sum(thread.name == "fusewright-openmp" for thread in threading.enumerate()))
"""


@pytest.mark.parametrize(
    ("flags", "chosen", "teams"), [(["-fopenmp"], {}, 1), ([], {}, 0), (["-fopenmp"], {"OMP_WAIT_POLICY": "active"}, 0)]
)
def test_one_team_sleeps_unless_the_user_has_chosen(tmp_path, flags, chosen, teams):
    built = tmp_path / "handler.so"
    subprocess.run(["gcc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", built], input=SOURCE, text=True, check=True)
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name} | chosen
    assert int(in_new_process(SCRIPT, built, env=environment)) == teams
