"""Tests and times Fusewright on this machine's GPU, the most telling first, and writes one report. It needs no network.

This is the `run.py` of the folder that `make gpu-bundle` makes. All that it installs goes in a temporary folder. It
fails if there is no GPU, if no test passed, or if any step failed or ran out of time.
"""

import argparse
import contextlib
import ctypes
import importlib.metadata
import importlib.util
import lzma
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BUNDLE = Path(__file__).resolve().parent
GRACE_SECONDS = 10  # for a step that is out of time to say how far it came
MOST_WORKERS = 8
MOST_LINES = 400  # of one step's output
NVIDIA_MOUNT = Path("/usr/local/nvidia/share")  # where containers get the driver, and no loader looks
SHOWN_PACKAGES = ("jax", "jaxlib", "numpy", "scipy", "cuda-bindings", "nvidia-cublas", "flax", "diffrax")
FIRST_TESTS = ("backends/gpu/test_runtime.py", "backends/gpu/test_kernels.py", "backends/cuda/test_dots.py")
OTHER_TESTS = (
    *("backends/gpu", "backends/cuda", "backends/vulkan", "numerics", "runtime/test_feeds.py"),
    *("passes/test_random_programs.py", "custom_calls/test_small_matrices.py"),
)
PROBE = """
import sys
from backends.gpu.targets import obstacle
sys.exit(obstacle(sys.argv[1]))
"""


class Step(NamedTuple):
    title: str
    share: int  # of the time that is left, among the steps that are left
    arguments: list  # Python's
    variables: dict | None = None


class Report:
    """It is written again after each step, so a run that is killed leaves what it had."""

    def __init__(self, path):
        self.path, self.verdict, self.rows, self.sections = path, "UNFINISHED", [], []

    def add(self, title, outcome, seconds, output):
        lines, half = output.strip().splitlines(), MOST_LINES // 2
        if len(lines) > MOST_LINES:
            lines[half:-half] = [f"... {len(lines) - MOST_LINES} lines left out ..."]
        self.rows.append(f"| {title} | {outcome} | {seconds:.0f} |")
        self.sections += ["", f"## {title}", "", "```text", *lines, "```"]
        print(f"{title}: {outcome}, in {seconds:.0f} s", *lines[-1:], sep="\n    ", flush=True)
        self.write()

    def write(self):
        table = ["| step | outcome | seconds |", "| --- | --- | ---: |", *self.rows]
        self.path.write_text("\n".join([f"# {self.verdict}", "", *table, *self.sections, ""]), encoding="utf-8")


def python(arguments, seconds, variables=None):
    """The outcome, and what it printed. A step that is out of time gets Ctrl-C, and is killed if that does not do."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            env=os.environ | (variables or {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            outcome = "failed" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
            os.killpg(process.pid, signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return outcome, log.read().decode(errors="replace")


def version_of(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def install(work):
    """The machine's own CUDA bindings and loaders come before ours."""
    project = shutil.copytree(BUNDLE / "project", work / "project")  # so that the bundle stays as it came
    os.chdir(project)
    wheels = list(project.glob("*.whl"))
    for path in sorted((BUNDLE / "wheels").glob("*.whl*")):
        if path.name.startswith("cuda_") and version_of("cuda-bindings") and version_of("cuda-pathfinder"):
            continue
        wheels.append(work / path.name.removesuffix(".xz"))
        wheels[-1].write_bytes(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes())
    (libraries := work / "lib").mkdir()
    for library in (BUNDLE / "loaders").glob("lib*"):
        try:
            ctypes.CDLL(library.name)
        except OSError:
            shutil.copy(library, libraries)
    flags = "--no-index", "--no-deps", "--no-compile", "--no-cache-dir", "--disable-pip-version-check"
    done = python(["-m", "pip", "install", "-q", *flags, "--target", work / "site", *wheels], 120)
    for name, ours in (("PYTHONPATH", f"{work / 'site'}:{project / 'tests'}"), ("LD_LIBRARY_PATH", str(libraries))):
        os.environ[name] = ":".join(filter(None, [ours, os.environ.get(name)]))
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(
        FUSEWRIGHT_CACHE_DIR=str(work / "cache"),
        PYTHONUNBUFFERED="1",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    return done


def find_gpus(parameters):
    """Those of the tests' parameters that have a device, and a description of the machine."""

    def probe(parameter):
        outcome, output = python(["-c", PROBE, parameter], 40)
        return None if outcome == "passed" else output.strip() or outcome

    obstacles = {parameter: probe(parameter) for parameter in parameters}
    if obstacles.get("vulkan-gpu") and (driver := NVIDIA_MOUNT / "vulkan/icd.d/nvidia_icd.json").exists():
        os.environ["VK_DRIVER_FILES"] = str(driver)
        os.environ["__EGL_VENDOR_LIBRARY_FILENAMES"] = str(NVIDIA_MOUNT / "glvnd/egl_vendor.d/10_nvidia.json")
        obstacles["vulkan-gpu"] = probe("vulkan-gpu")
    lines = [f"Python {platform.python_version()} on {platform.platform()}"]
    lines += [", ".join(f"{name} {version_of(name) or 'is not installed'}" for name in SHOWN_PACKAGES)]
    lines += [python(["-m", "fusewright", "devices"], 40)[1]]
    lines += ["; ".join(f"{parameter}: {obstacle or 'found'}" for parameter, obstacle in obstacles.items())]
    return [parameter for parameter in parameters if not obstacles[parameter]], "\n".join(lines)


def plan(parameters, is_rehearsal):
    """Each target has processes of its own, so that a fault which spoils one's context leaves the other's tests."""
    workers = 0 if is_rehearsal else min(MOST_WORKERS, len(os.sched_getaffinity(0)))
    pytest = ["-m", "pytest", "-q", "--tb=short", "-rfE", "-p", "no:cacheprovider", "-p", "xdist.plugin"]
    targets = [parameter.removesuffix("-gpu") for parameter in parameters]

    def tests(title, share, paths, left_out=()):
        chosen = [f"tests/{path}" for path in paths] + [f"--ignore=tests/{path}" for path in left_out]
        chosen += [f"-n{workers}", f"--every={20 if is_rehearsal else 1}"]
        return [Step(f"{title}, {one}", share, [*pytest, f"--on={one}", *chosen]) for one in parameters]

    def under_jax(title, share, file, *more):
        folder = "tests/from_jax/on_plugin"
        arguments = [*pytest, f"--confcutdir={folder}", f"{folder}/{file}", *more]
        return [
            Step(f"{title}, {one}", share, arguments, {"JAX_PLATFORMS": "fusewright", "FUSEWRIGHT_TARGET": one})
            for one in targets
        ]

    sizes = ["--size=64", "--calls=1"] if is_rehearsal else []
    steps = tests("Kernels and the runtime", 6, FIRST_TESTS)
    steps += [Step("Speed on the GPU", 9, ["benchmarks/gpu.py", *sizes, "--target", *targets])]
    steps += under_jax("JAX's arrays", 2, "check_gpu.py")
    if all(map(importlib.util.find_spec, ("diffrax", "flax", "numpyro"))):
        steps += under_jax("Flax and Diffrax", 5, "check_libraries.py", "-k", "flax or diffrax", f"-n{min(workers, 3)}")
    steps += tests("The other tests", 6, OTHER_TESTS, FIRST_TESTS)
    sample = ["--match=batch_norm"] if is_rehearsal else []
    return [
        *steps,
        Step("Speed on 1, 2, 4 and all cores", 12, ["benchmarks/cores.py", *sample], {"JAX_PLATFORMS": "cpu"}),
    ]


def run(report, work, is_rehearsal, deadline):
    """Why the run has failed, if it has."""
    start = time.monotonic()
    outcome, output = install(work)
    report.add("Installing", outcome, time.monotonic() - start, output)
    if outcome != "passed":
        return "the wheels could not be installed; make gpu-bundle takes GPU_PYTHON, this machine's version of Python"
    start = time.monotonic()
    parameters, machine = find_gpus(["cuda-sim", "vulkan"] if is_rehearsal else ["cuda", "vulkan-gpu"])
    report.add("The machine", f"found {', '.join(parameters) or 'no GPU'}", time.monotonic() - start, machine)
    if not parameters:
        return "no GPU was found"
    steps, failed = plan(parameters, is_rehearsal), []
    for n, step in enumerate(steps):
        start = time.monotonic()
        # Most steps need less than their share, so each may run over it by half.
        seconds = (deadline - start - GRACE_SECONDS) * min(1, 1.5 * step.share / sum(each.share for each in steps[n:]))
        outcome, output = python(step.arguments, seconds, step.variables) if seconds > 1 else ("out of time", "")
        report.add(step.title, outcome, time.monotonic() - start, output)
        failed += [f"{step.title} ({outcome})"] * (outcome != "passed")
    return "; ".join(failed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="the file to write")
    parser.add_argument("--minutes", type=float, default=9.5, help="it has ended by then")
    parser.add_argument("--rehearse", action="store_true", help="a small sample, on the simulator and lavapipe")
    options = parser.parse_args()
    if not (BUNDLE / "project").is_dir():
        sys.exit("error: this runs as gpu-bundle/run.py, which make gpu-bundle makes")
    deadline, report = time.monotonic() + 60 * options.minutes, Report(options.report.resolve())
    report.write()
    with tempfile.TemporaryDirectory() as work:
        failure = run(report, Path(work), options.rehearse, deadline)
    report.verdict = f"FAILED: {failure}" if failure else "PASSED"
    report.verdict += " (a rehearsal, on no GPU)" * options.rehearse
    report.write()
    print(f"{report.verdict}\nThe report is in {options.report}")
    sys.exit(bool(failure))


if __name__ == "__main__":
    main()
