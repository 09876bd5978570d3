"""The plug-in is chosen when JAX starts, so each test has a process of its own."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")

CHECKS = Path(__file__).with_name("on_plugin")
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_unchanged.py"


def python(*arguments, platforms="fusewright"):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"JAX_PLATFORMS": platforms} if platforms else {}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("trap", ["pending_exception", "exiting", "interrupts", "deadlock", "wrong_data"])
def test_trap(trap):
    done = python(CHECKS / "traps.py", trap)
    assert (done.stdout, done.stderr) == ("ok\n", "")


def test_arrays_and_programs():
    files = CHECKS / "check_arrays.py", CHECKS / "check_programs.py"
    python("-m", "pytest", "-q", "--confcutdir", CHECKS, "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *files)


def test_an_unchanged_script_learns_what_it_does_on_xla():
    ours, theirs = python(EXAMPLE), python(EXAMPLE, platforms="cpu")
    assert (ours.stdout.splitlines()[0], ours.stderr) == ("platform: fusewright", "")
    figures, expected = ([float(x) for x in re.findall(r"\d\.\d+", done.stdout)] for done in (ours, theirs))
    assert figures == pytest.approx(expected, abs=0.005)
    assert figures[-1] > 0.95


UNSELECTED = """
import json, sys
import jax, jax.extend.backend
from jax._src import compiler
from jax._src.interpreters import mlir

before = mlir.lower_jaxpr_to_module, compiler.compile_or_get_cached
platforms = [jax.default_backend(), jax.devices()[0].platform, jax.local_devices()[0].platform]
try:
    refusal = str(jax.devices("fusewright"))
except RuntimeError as error:
    refusal = str(error)
print(json.dumps({
    "platforms": platforms,
    "started": list(jax.extend.backend.backends()),
    "patched": before != (mlir.lower_jaxpr_to_module, compiler.compile_or_get_cached),
    "loaded": sorted(name for name in sys.modules if name.startswith(("fusewright", "llvmlite"))),
    "refusal": refusal,
}))
"""


def test_nothing_changes_for_someone_who_does_not_select_it():
    done = python("-W", "error", "-c", UNSELECTED, platforms=None)
    seen = json.loads(done.stdout)
    assert "fusewright" not in seen["platforms"] + seen["started"]
    assert "usewright" not in done.stderr
    assert not seen["patched"]
    assert seen["loaded"] == ["fusewright", "fusewright.jax", "fusewright.jax.plugin"]
    assert "JAX_PLATFORMS" in seen["refusal"]


BESIDE = """
import jax, numpy as np

jax.config.update("jax_platforms", "cpu,fusewright")
double, subnormal = jax.jit(lambda x: x * 2), np.float32(1e-40)
for y in double(subnormal), double(jax.device_put(subnormal, jax.devices("fusewright")[0])):
    print(y.device.platform, y.item() > 0)
"""


def test_it_can_stand_beside_the_default_platform():
    assert python("-c", BESIDE, platforms=None).stdout == "cpu False\nfusewright True\n"
