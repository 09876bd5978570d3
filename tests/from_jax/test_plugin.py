"""The plug-in is chosen when JAX starts, so each test has a process of its own."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from backends.gpu.targets import VULKAN, available

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs jax")

CHECKS = Path(__file__).with_name("on_plugin")
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_unchanged.py"


def python(*arguments, platforms="fusewright", flags="", **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= variables | ({"JAX_PLATFORMS": platforms} if platforms else {})
    environment["XLA_FLAGS"] = f"--xla_backend_optimization_level=0 {flags}"  # to compile the reference sooner
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize(
    "trap", ["pending_exception", "exiting", "interrupts", "deadlock", "wrong_data", "leaving_work"]
)
def test_trap(trap):
    done = python(CHECKS / "traps.py", trap)
    assert (done.stdout, done.stderr) == ("ok\nok\n" if trap == "exiting" else "ok\n", "")


def check(*files, **settings):
    plugins = "-p", "no:cacheprovider", "-p", "no:hypothesispytest"
    paths = [CHECKS / file for file in files]
    python(
        "-m", "pytest", "-q", "-W", "error::DeprecationWarning", "--confcutdir", CHECKS, *plugins, *paths, **settings
    )


def test_arrays_and_programs():
    check("check_arrays.py", "check_programs.py", "check_tools.py")


def test_queued_calls():
    check("check_queue.py", flags="--xla_force_host_platform_device_count=2")


def test_calls_whose_code_is_promised(tmp_path):
    check("check_promises.py", FUSEWRIGHT_CACHE_DIR=str(tmp_path))


def test_several_devices():
    check("check_devices.py", flags="--xla_force_host_platform_device_count=4")


@pytest.mark.parametrize("target", ["cuda", *VULKAN])
def test_on_a_gpu(target):
    check("check_gpu.py", FUSEWRIGHT_TARGET=available(target))


def test_on_the_second_gpu_of_a_mock_driver():
    pytest.importorskip("cuda.bindings.driver")
    check("check_gpu.py", FUSEWRIGHT_TARGET="cuda", FUSEWRIGHT_DEVICE="1", MOCK_DRIVER="1")


GPU_BESIDE_XLA = """
import jax, numpy as np, pytest

x, dot = np.float32([1, 2, 3, 4]), jax.jit(lambda x: jax.numpy.dot(x, x, precision="TF32_TF32_F32"))
assert dot(x) == 30
with pytest.raises(ValueError, match="not supported by dot_general on CPU"):
    dot(jax.device_put(x, jax.devices("cpu")[0]))
"""


def test_beside_xla_only_the_gpu_takes_a_gpus_algorithms():
    python("-c", GPU_BESIDE_XLA, platforms="fusewright,cpu", FUSEWRIGHT_TARGET="cuda-sim")


NO_SUCH_GPU = """
import os, jax, jax.extend.backend, pytest

for target, cause in [("vulcan", "did you mean 'vulkan'"), ("cuda-sim", "there is no device 9")]:
    os.environ.update(FUSEWRIGHT_TARGET=target, FUSEWRIGHT_DEVICE="9")
    with pytest.raises(RuntimeError, match=cause):
        jax.devices()
    jax.extend.backend.clear_backends()
"""


def test_a_gpu_that_cannot_be_had_is_an_error_at_the_start():
    python("-c", NO_SUCH_GPU)


OLDER_ML_DTYPES = """
import jax, ml_dtypes

if not hasattr(jax.numpy, "float8_e5m3fnu"):  # a JAX that has it demands an ml_dtypes that does
    vars(ml_dtypes).pop("float8_e5m3fnu", None)
assert (jax.numpy.ones(2, "bfloat16") + 1).tolist() == [2, 2]
"""


def test_a_type_that_ml_dtypes_lacks_is_not_needed_to_start():
    python("-c", OLDER_ML_DTYPES)


DISTRIBUTED = """
import socket, jax, jax.extend.backend, pytest
from jax._src import distributed
from jax.experimental import multihost_utils

with socket.create_server(("localhost", 0)) as free:
    address = f"localhost:{free.getsockname()[1]}"
jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address)
assert multihost_utils.process_allgather(jax.numpy.ones(1) + 1).tolist() == [[2]]

jax.extend.backend.clear_backends()
distributed.global_state.num_processes = 2
with pytest.raises(RuntimeError, match="has 2 processes, but Fusewright's devices must all be in one"):
    jax.devices()
"""


def test_a_distributed_script_runs_as_one_process_and_is_refused_as_two():
    python("-c", DISTRIBUTED)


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
seen["keeps subnormals"] = {y.device.device_kind: y.item() > 0 for y in results}
ours = jax.device_put(np.float32([1, 2]), jax.devices("fusewright")[0])
seen["beside"] = np.from_dlpack(jax.jit(lambda x: jax.pure_callback(np.square, x, x))(ours)).tolist()

jax.extend.backend.clear_backends()
jax.config.update("jax_num_cpu_devices", 3)
jax.config.update("jax_platforms", "fusewright")
seen["alone"] = [[device.platform, device.device_kind] for device in jax.devices("cpu")]
print(json.dumps(seen))
"""


def test_nothing_changes_until_it_is_selected():
    done = python("-W", "error", "-c", UNSELECTED_THEN_BESIDE, platforms=None)
    seen = json.loads(done.stdout)
    assert "fusewright" not in seen["platforms"]
    assert "usewright" not in done.stderr
    assert not seen["patched"]
    assert seen["loaded"] == ["fusewright", "fusewright.imported", "fusewright.jax", "fusewright.jax.plugin"]
    assert "JAX_PLATFORMS" in seen["refusal"]
    assert seen["keeps subnormals"] == {"cpu": False, "fusewright": True}
    assert seen["beside"] == [1, 4]
    assert seen["alone"] == [["cpu", "fusewright"]] * 3


FIRST_OP = """
import sys, jax.numpy as jnp, numpy as np

assert (jnp.asarray(np.float32([1, 2])) + 1).tolist() == [2, 3]
print(*sys.modules)
"""
NOT_FOR_A_FIRST_OP = """
    reference spirv tools matmul frontend.builder frontend.hlo frontend.sharding.flat runtime.mpi runtime.host_calls
    runtime.sharding api.report.report ir.lapack ir.definitions.special ir.program.calls ir.program.verifier
    ir.kernel.library.trigonometry passes.rewrites.fourier passes.rewrites.sliding passes.rewrites.streaming
    passes.rewrites.collectives passes.rewrites.batched_loops passes.lower.routines passes.lower.fourier.blocks
    passes.schedule.gpu passes.schedule.cpu.contractions passes.schedule.cpu.sorting passes.schedule.cpu.wavefronts
    backends.gpu backends.cuda backends.vulkan backends.cpu.ffi backends.cpu.pool jax.plugin.queued_calls
"""


def test_a_first_op_imports_little_and_less_from_the_cache(tmp_path):
    def imported(names, *others):
        loaded = python("-c", FIRST_OP, FUSEWRIGHT_CACHE_DIR=str(tmp_path), FUSEWRIGHT_VERIFY="").stdout.split()
        return {*(f"fusewright.{name}" for name in names.split()), *others}.intersection(loaded)

    foreign = "scipy.linalg", "jaxlib.mlir.dialects.mhlo"
    assert imported(f"{NOT_FOR_A_FIRST_OP} passes", *foreign) == {"fusewright.passes"}
    assert imported("passes frontend.parsing") == set()


ON_A_CHANGED_JAX = """
import jax, jax.extend.backend, numpy as np, pytest
from jax._src import compiler, config

import fusewright as fw

jax.__version__, jax.__version_info__ = "0.99.0", (0, 99, 0)
MESSAGE = r"JAX 0.99.0 has changed .*{}.* works with JAX 0.10 to 0.12"
original, trace_context = compiler.compile_or_get_cached, config.trace_context

del config.trace_context
with pytest.raises(fw.Error, match=MESSAGE.format("trace_context")):
    fw.jit(abs)
config.trace_context = trace_context

del compiler.compile_or_get_cached
with pytest.raises(RuntimeError, match=MESSAGE.format("compile_or_get_cached")):
    jax.devices()
compiler.compile_or_get_cached = original
jax.extend.backend.clear_backends()
assert jax.jit(abs)(-2) == fw.jit(abs)(-2) == 2

with pytest.raises(fw.Error, match=MESSAGE.format("compile_or_get_cached")):
    compiler.compile_or_get_cached(jax.devices()[0].client, "a module in some new form")
compiler.backend_compile_and_load = lambda backend: None
with pytest.raises(fw.Error, match=MESSAGE.format("argument")):
    jax.jit(abs)(-2.0)
"""


def test_an_unseen_jax_is_tried_and_a_change_in_it_is_named():
    python("-c", ON_A_CHANGED_JAX)
