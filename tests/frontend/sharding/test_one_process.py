"""With no communicator, a program for a mesh takes and gives whole arrays, and this process is all of its devices."""

import re
import signal
import threading

import numpy as np
import pytest
from tools.export.running import Machine

import fusewright as fw
from fusewright.runtime.cores import usable_cores
from fusewright.tools.cli.parameters import ProgramFlags

jax = pytest.importorskip("jax")

from frontend.sharding.maps import CASES, LINE, P, W, X, by_rows, loss, on, text_of, whole_loss  # noqa: E402


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    function, expected, _ = CASES[name]
    for form, target in (("stablehlo", "cpu"), ("hlo", "interpreter")):
        got = fw.compile(text_of(function, W, X, form=form), target=target, threads=2)(W, X)
        np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("options", [{"without": "all"}, {"target": "cuda-sim"}], ids=str)
@pytest.mark.parametrize("name", ["gradient_outside", "groups_leave_a_loop_at_different_times"])
def test_devices_can_also_take_turns_in_a_plain_loop(name, options):
    function, expected, _ = CASES[name]
    np.testing.assert_allclose(fw.compile(text_of(function, W, X), **options)(W, X), expected, rtol=1e-4, atol=1e-5)


def test_automatic_sharding_runs_as_the_program_that_it_is():
    rows = jax.NamedSharding(LINE, P("d"))
    sharded, plain = (fw.compile(text_of(lambda x: x.T @ x + 1, X, in_shardings=given)) for given in (rows, None))
    np.testing.assert_array_equal(sharded(X), X.T @ X + 1)
    assert len(sharded.explain().steps) == len(plain.explain().steps)


def test_a_training_step_stores_no_gradient_for_each_device():
    w, x = np.zeros((512, 512), "f4"), np.zeros((16, 512), "f4")
    mapped, plain = (fw.compile(text_of(jax.grad(each), w, x), threads=1).explain() for each in (loss, whole_loss))
    assert mapped.temporary_bytes < plain.temporary_bytes + w.nbytes


def test_devices_meet_once_for_all_of_their_sums_and_no_shard_is_copied():
    def body(x):
        return [jax.lax.psum(x := jax.numpy.sort(x * n), "d") for n in (2, 3, 4)]

    kinds = [step.kind for step in fw.compile(text_of(by_rows(body, P()), X)).explain().steps]
    assert kinds.count("library") == 1 and "copy" not in kinds


def test_a_report_shows_the_kernels_that_each_device_runs():
    report = fw.compile(text_of(CASES["each_device_loops_as_long_as_it_likes"][0], W, X)).explain()
    (own,) = (shown for step, shown in zip(report.steps, report._listings()) if step.kind == "library")
    assert own.loops.count("kernel(") == len(re.findall(r"^kernel\d", own.code, re.MULTILINE)) > 0


def test_an_unreduced_array_holds_its_sum():
    mesh = jax.sharding.AbstractMesh((4,), ("d",), (jax.sharding.AxisType.Explicit,))
    partial = P(unreduced={"d"})

    def function(x):
        y = on(mesh, P("d"), partial, lambda x: jax.lax.pcast(x, "d", to="unreduced"))(x)
        return y, on(mesh, partial, P(), lambda y: jax.lax.psum(y, "d"))(y)

    given = jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=jax.NamedSharding(mesh, P("d")))
    with jax.sharding.use_abstract_mesh(mesh):
        text = text_of(function, given)
    np.testing.assert_array_equal(fw.compile(text)(X), [X.reshape(4, 2, 12).sum(0)] * 2)


def test_each_device_draws_its_own_numbers():
    drawn = fw.compile(text_of(by_rows(lambda x: jax.lax.rng_uniform(np.float32(0), np.float32(1), x.shape)), X))(X)
    assert len(np.unique(drawn)) > X.size - 4


def calling(name, function):
    """A function of one integer, which a map can call for its effect."""
    fw.register_custom_call(name, lambda number: function(int(number)))
    return lambda number: jax.ffi.ffi_call(name, (), has_side_effect=True)(number)


def chains(trip, trips):
    def chain(x):
        device = jax.lax.axis_index("d")
        return jax.lax.fori_loop(0, trips(device), lambda n, x: (trip(device), x + 1)[1], x)

    return fw.compile(text_of(by_rows(chain), X), threads=2)


def test_effects_happen_once_on_each_device_that_reaches_them_and_in_order():
    heard = []
    tell = calling("tell", heard.append)

    def body(x):
        tell(10)
        with_others = lambda: (tell(20), jax.lax.psum(x, "d", axis_index_groups=[[0], [1, 2, 3]]))[1]  # noqa: E731
        return jax.lax.cond(jax.lax.axis_index("d") > 0, with_others, lambda: x)

    fw.compile(text_of(lambda x: (tell(1), by_rows(body)(x), tell(2))[1], X))(X)
    assert heard == [1, *[10] * 4, *[20] * 3, 2]


two_cores = pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")


@two_cores
def test_devices_with_loops_of_their_own_run_at_the_same_time():
    both = threading.Barrier(2, timeout=60)

    def meet(_):
        both.wait()

    executable = chains(calling("meet", meet), lambda device: jax.numpy.minimum(device + 3, 3))
    np.testing.assert_array_equal(executable(X), X + 3)


@two_cores
def test_what_a_callback_raises_on_any_thread_stops_all_devices():
    def fail_elsewhere(_):
        if threading.current_thread() is not threading.main_thread():
            raise ValueError("not here")

    with pytest.raises(fw.Error, match="ValueError: not here"):
        chains(calling("fail", fail_elsewhere), lambda device: 2**31 - 4 + device)(X)


@pytest.mark.parametrize("endless", [0, 1, 3])
def test_ctrl_c_stops_a_device_on_any_thread(endless):
    def chain(x):
        return jax.lax.while_loop(lambda x: (jax.lax.axis_index("d") == endless) & (x[0, 0] < 2), jax.numpy.sin, x / 9)

    executable = fw.compile(text_of(by_rows(chain), X), threads=2)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGINT)).start()
        executable(X)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('in_shardings=[<@mesh, [{"d"}', 'in_shardings=[<@other, [{"d"}', "'@other' is not defined"),
        ('[{"d"}, {}]>] out', '[{}, {"d"}]>] out', r"f32\[2,12\] cannot be a shard of f32\[8,12\]"),
        ('[{"d"}, {}]>] out', '[{"d"}, {"d"}]>] out', "each axis of the devices once"),
    ],
)
def test_wrong_shardings(old, new, cause):
    with pytest.raises(fw.Error, match=cause) as caught:
        fw.compile(text_of(by_rows(jax.numpy.sin), X).replace(old, new))
    assert caught.value.place


def test_the_command_runs_and_exports_the_whole_program(tmp_path):
    function, expected, _ = CASES["each_device_loops_as_long_as_it_likes"]
    (file := tmp_path / "chains.mlir").write_text(text_of(function, W, X))
    module, machine = ProgramFlags(file).read()[0], Machine(tmp_path)
    np.testing.assert_array_equal(fw.compile(module)(W, X), expected)
    if machine.missing:
        pytest.skip(f"needs {', '.join(machine.missing)}")
    np.testing.assert_array_equal(machine.run(module, [W, X], threads=2)[0], expected)
