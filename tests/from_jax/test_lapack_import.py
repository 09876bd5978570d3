import os
import subprocess
import sys

import pytest

pytest.importorskip("jax")

SCRIPT = """
import sys
import jax.numpy as jnp, numpy as np

x = np.random.default_rng(0).normal(size=(90, 40)).astype(np.float32)
q, r = jnp.linalg.qr(x)
np.testing.assert_allclose(np.asarray(q) @ np.asarray(r), x, atol=1e-4)
assert not [name for name in sys.modules if name.startswith("scipy.linalg")]

import scipy.linalg.cython_blas, scipy.linalg.cython_lapack

assert "sgeqrf" in scipy.linalg.cython_lapack.__pyx_capi__ and "sgemm" in scipy.linalg.cython_blas.__pyx_capi__
np.testing.assert_allclose(scipy.linalg.qr(x, mode="economic")[1], r, atol=1e-4)
"""


def test_lapack_comes_without_the_rest_of_scipy_which_still_imports_whole():
    settings = {"JAX_PLATFORMS": "fusewright", "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | settings, check=True)


SPINNING = """
import ctypes, os
from fusewright.ir.lapack.extensions import extension

library = ctypes.CDLL(extension("cython_lapack").__file__)
print(library.openblas_thread_timeout() if hasattr(library, "openblas_thread_timeout") else "other", flush=True)
os.system("echo ${OPENBLAS_THREAD_TIMEOUT-unset}")
"""


@pytest.mark.parametrize(("chosen", "expected"), [(None, ["18", "unset"]), ("24", ["24", "24"])])
def test_idle_threads_of_openblas_soon_sleep_unless_the_user_has_chosen(monkeypatch, chosen, expected):
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    if chosen:
        monkeypatch.setenv("OPENBLAS_THREAD_TIMEOUT", chosen)
    printed = subprocess.check_output([sys.executable, "-c", SPINNING], text=True).split()
    if printed[0] == "other":
        pytest.skip("needs a SciPy that is built on OpenBLAS")
    assert printed == expected
