"""What a release stored still opens. Each folder holds one version of the formats, as its release wrote them.

`results.npz` is what `printed.hlo` gave for ARGUMENTS. `from_jax/on_plugin/check_programs.py` loads the executables.
"""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import fusewright as fw
from fusewright.ir.graph.dtypes import BY_NUMPY

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))
ARGUMENTS = np.float32([3, 1, 2, 0.5, 5, 4]), np.int32([1, 0, 5])

pytestmark = pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)


def results_in(path):
    with np.load(path) as archive:
        return [x.view(getattr(ml_dtypes, key.split(".")[1])) if "." in key else x for key, x in archive.items()]


def test_printed_text_gives_the_results_that_it_gave(folder):
    results = fw.compile(folder / "printed.hlo")(*ARGUMENTS)
    for got, stored in zip(results, results_in(folder / "results.npz"), strict=True):
        assert got.dtype == stored.dtype
        np.testing.assert_allclose(got.astype(complex), stored.astype(complex), rtol=1e-5, atol=1e-6)


def test_saved_results_are_read_back_whole(folder, tmp_path):
    stored = results_in(folder / "results.npz")
    lines = [f"p{n} = {BY_NUMPY[x.dtype]}{list(x.shape)} parameter({n})" for n, x in enumerate(stored)]
    identity = "\n".join([*lines, f"r = tuple({', '.join(f'p{n}' for n in range(len(stored)))})"])
    command = [sys.executable, "-m", "fusewright", "run", "-", "-i", folder / "results.npz", "-o", tmp_path / "out.npz"]
    subprocess.run([*command, "--target", "interpreter"], input=identity, text=True, check=True)
    for got, x in zip(results_in(tmp_path / "out.npz"), stored, strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (x.dtype, x.shape, x.tobytes())
