"""What a profile counts, and what it leaves alone. Nothing here depends on how quick the machine is."""

import time

import numpy as np
import pytest
from programs import counted_loop, program

import fusewright as fw
from fusewright.api.report import limits, timing
from fusewright.api.report.records import Limits

TARGETS = ["cpu", "cuda-sim"]
NAP_SECONDS = 0.002


@pytest.fixture(autouse=True)
def _few_runs(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_RUNS", 3)


def napping_loop(effects=""):
    body = f"""
        x = get-tuple-element(s), index=1
        nap = f32[64] custom-call(x), custom_call_target="nap"{effects}
        r = tuple(next, sine(nap))
    """
    cases = "a { p = f32[64] parameter(0) taken = abs(p) } b { p = f32[64] parameter(0) untaken = negate(p) }"
    entry = """
        x = f32[64] parameter(0)
        c = pred[] parameter(1)
        end = while(tuple(s32[] constant(0), x)), condition=test, body=body
        y = get-tuple-element(end), index=1
        r = f32[64] conditional(c, y, y), true_computation=a, false_computation=b
    """
    naps = []

    def nap(x):
        naps.append(time.sleep(NAP_SECONDS))
        return x

    fw.register_custom_call("nap", nap)
    return program(entry, counted_loop("f32[64]", 5, body), cases), naps


@pytest.mark.parametrize("target", TARGETS)
def test_each_step_has_its_own_calls_and_time(target):
    text, _ = napping_loop()
    report = fw.compile(text, target=target).profile(np.ones(64, np.float32), np.True_)
    timings = {op.name: step.timing for step in report.steps if step.kind != "copy" for op in step.ops}
    assert [timings[name].calls for name in ("nap", "next", "taken", "untaken")] == [5, 5, 1, 0]
    assert timings["nap"].seconds >= 5 * NAP_SECONDS
    assert (timings["taken"].seconds > 0, timings["untaken"].seconds) == (True, 0)
    assert sum(step.timing.share for step in report.steps) == pytest.approx(1)
    assert "of bandwidth" in str(report)
    assert (report.profile.limits is None) == ("simulator" in str(report)) == (target == "cuda-sim")


def test_a_program_with_effects_runs_once():
    text, naps = napping_loop(", custom_call_has_side_effect=true")
    assert fw.compile(text).profile(np.ones(64, np.float32), np.True_).profile.runs == 1
    assert len(naps) == 5


def test_shares_are_of_the_measured_limits():
    report = fw.compile(program("x = f32[50000] parameter(0) r = multiply(x, x)")).profile(np.ones(50000, np.float32))
    (measured,), best = [step.timing for step in report.steps], report.profile.limits
    assert measured.of_bandwidth == pytest.approx(400_000 / measured.seconds / best.bytes_per_second)
    assert measured.of_peak == pytest.approx(50_000 / measured.seconds / best.flops_per_second)


@pytest.mark.parametrize("target", TARGETS)
def test_a_donated_argument_survives_and_the_executable_is_as_it_was(target):
    executable = fw.compile(program("x = f32[3] parameter(0) r = add(x, x)"), donate=0, target=target)
    x = np.float32([1, 2, 3])
    executable.profile(x)
    assert x.tolist() == [1, 2, 3]
    assert executable(x).tolist() == [2, 4, 6]
    assert executable.explain().profile is None


def test_a_gpus_limits_come_from_its_own_kernels(monkeypatch):
    """The probes run on the simulator, and are told that each of their launches took a second."""
    from fusewright.api.report.describing import describe
    from fusewright.backends.cuda.device import Cuda, CudaBackend
    from fusewright.backends.cuda.simulated import SimulatedGpu
    from fusewright.options import Options

    reports = []

    class Slow(CudaBackend):
        def compile(self, module):
            reports.append(describe(compilation := super().compile(module), "cuda-sim", "ptx"))
            return compilation

    monkeypatch.setattr(SimulatedGpu, "measure", lambda gpu, module, listed, addresses: [1.0] * len(listed.commands))
    for name, value in {"_COPIED_ELEMENTS": 64, "_COMPUTED_ELEMENTS": 64, "_RUNS": 1, "_measured": {}}.items():
        monkeypatch.setattr(limits, name, value)
    found = limits.limits_of(Slow(Cuda("cuda-sim"), Options(target="cuda-sim")), Options(target="cuda"))
    (copying,), (computing,) = (report.steps for report in reports)
    assert found == Limits(copying.bytes_moved, computing.flops)


def test_mistakes():
    text = program("x = f32[3] parameter(0) r = add(x, x)")
    with pytest.raises(fw.Error, match=r"must be f32\[3\]"):
        fw.compile(text).profile(np.ones(4, np.float32))
    with pytest.raises(fw.Error, match="nothing to profile"):
        fw.compile(text, target="interpreter").profile(np.ones(3, np.float32))


def test_jaxs_callbacks_are_bound_in_a_profile_too():
    jax = pytest.importorskip("jax")
    seen, x = [], np.float32([1, 2])

    def f(x):
        jax.debug.callback(lambda y: seen.append(np.asarray(y).tolist()), x + 1)
        return x * 2

    fw.jit(f).compile(x).profile(x)
    assert seen == [[2, 3]]
