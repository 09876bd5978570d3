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
    environment["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # to compile the reference sooner
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("trap", ["pending_exception", "exiting", "interrupts", "deadlock", "wrong_data"])
def test_trap(trap):
    done = python(CHECKS / "traps.py", trap)
    assert (done.stdout, done.stderr) == ("ok\nok\n" if trap == "exiting" else "ok\n", "")


def test_arrays_and_programs():
    files = CHECKS / "check_arrays.py", CHECKS / "check_programs.py"
    python("-m", "pytest", "-q", "--confcutdir", CHECKS, "-p", "no:cacheprovider", "-p", "no:hypothesispytest", *files)


def test_an_unchanged_script_learns_what_it_does_on_xla():
    ours, theirs = python(EXAMPLE), python(EXAMPLE, platforms="cpu")
    assert (ours.stdout.splitlines()[0], ours.stderr) == ("device: fusewright", "")
    figures, expected = ([float(x) for x in re.findall(r"\d\.\d+", done.stdout)] for done in (ours, theirs))
    assert figures == pytest.approx(expected, abs=0.005)
    assert figures[-1] > 0.95


UNSELECTED_THEN_BESIDE = """
import json, sys
import jax, jax.extend.backend, numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir

before = mlir.lower_jaxpr_to_module, compiler.compile_or_get_cached
seen = {"platforms": [jax.default_backend(), jax.devices()[0].platform, jax.local_devices()[0].platform]}
seen["platforms"] += jax.extend.backend.backends()
try:
    jax.devices("fusewright")
except RuntimeError as error:
    seen["refusal"] = str(error)
seen["patched"] = before != (mlir.lower_jaxpr_to_module, compiler.compile_or_get_cached)
seen["loaded"] = sorted(name for name in sys.modules if name.startswith(("fusewright", "llvmlite")))

jax.config.update("jax_platforms", "cpu,fusewright")
jax.extend.backend.clear_backends()
double, subnormal = jax.jit(lambda x: x * 2), np.float32(1e-40)
results = double(subnormal), double(jax.device_put(subnormal, jax.devices("fusewright")[0]))
seen["keeps subnormals"] = {y.device.platform: y.item() > 0 for y in results}
print(json.dumps(seen))
"""


def test_nothing_changes_until_it_is_selected():
    done = python("-W", "error", "-c", UNSELECTED_THEN_BESIDE, platforms=None)
    seen = json.loads(done.stdout)
    assert "fusewright" not in seen["platforms"]
    assert "usewright" not in done.stderr
    assert not seen["patched"]
    assert seen["loaded"] == ["fusewright", "fusewright.jax", "fusewright.jax.plugin"]
    assert "JAX_PLATFORMS" in seen["refusal"]
    assert seen["keeps subnormals"] == {"cpu": False, "fusewright": True}
