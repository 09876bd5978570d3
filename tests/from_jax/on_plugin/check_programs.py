"""What JAX withholds from a platform that it does not know, and what happens when a program fails."""

import gc
import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax._src import compiler
from jax.experimental import io_callback
from jax.experimental.serialize_executable import deserialize_and_load, serialize

from fusewright.ir.graph.dtypes import BY_NAME
from fusewright.jax.plugin import handover, programs

X = np.array([1, 2, 3], np.float32)
LIKE_X = jax.ShapeDtypeStruct(X.shape, X.dtype)


def test_jaxlib_is_shown_only_the_signature(monkeypatch):
    def load(backend, module, *rest):
        shown.append(str(module))
        return original(backend, module, *rest)

    shown, original = [], compiler.backend_compile_and_load
    monkeypatch.setattr(compiler, "backend_compile_and_load", load)
    assert jax.jit(lambda x: x * x - 1, donate_argnums=0)(X).tolist() == [0, 3, 8]
    assert "tf.aliasing_output" in shown[-1] and "stablehlo" not in shown[-1]
    assert jax.jit(lambda x: x * x - 2)(X).tolist() == [-1, 2, 7] and len(shown) == 1


def test_jaxlib_knows_as_much_of_a_plain_program_as_if_it_had_compiled_it(monkeypatch):
    def serialized():
        executable = jax.jit(lambda *xs: xs).lower(*shapes).compile().runtime_executable()
        return executable.client.serialize_executable(executable)

    unknown = () if hasattr(jnp, "float8_e5m3fnu") else ("f6e2m3fn", "f6e3m2fn", "f8e5m3fnu")
    dtypes = [dtype.numpy for name, dtype in BY_NAME.items() if name not in ("token", *unknown)]
    shapes = [jax.ShapeDtypeStruct(*pair) for pair in zip(itertools.cycle([(), (2, 130), (0,)]), dtypes)]
    with jax.enable_x64():
        loaded = serialized()
        monkeypatch.setattr(handover, "_KNOWS_HEADER", False)
        assert loaded == serialized()


@pytest.mark.skipif(jax.__version_info__ >= (0, 11), reason="newer JAX shares contexts in its own way")
@pytest.mark.parametrize("size", [3, 1 << 16])
def test_only_small_modules_share_a_context_with_later_ones(size):
    contexts = []
    for n in range(4):
        lowered = jax.jit(lambda n=n: jnp.sin(np.arange(n, n + size, dtype=np.float32))).lower()
        contexts.append(lowered.compiler_ir().context)
        lowered.compile()
    assert (len(set(map(id, contexts))) <= 2) == (size == 3)


@pytest.fixture
def executables(monkeypatch):
    """Each that Fusewright makes, in order."""
    made, compile_module = [], programs.compile_module

    def recording(*args, **options):
        executable, text = compile_module(*args, **options)
        made.append(executable)
        return executable, text

    monkeypatch.setattr(programs, "compile_module", recording)
    return made


def test_fusewright_does_the_work(executables):
    subnormal = np.float32(1e-40)
    assert jax.jit(lambda x: x * 2)(subnormal).item() == subnormal * 2  # XLA gives 0
    assert len(executables) == 1


def test_an_eager_op_comes_from_the_cache_whichever_line_it_is_on(executables):
    lax.neg(X)
    jax.clear_caches()
    assert lax.neg(X).tolist() == [-1, -2, -3]
    assert [executable.was_cached for executable in executables] == [False, True]


@pytest.mark.parametrize(
    ("way", "kind"),
    [("clear_caches", kind) for kind in ("plain", "lapack", "callback", "inspected")]
    + [("clear_cache", "plain"), ("del", "plain"), ("del", "callback")],
)
def test_an_executable_goes_when_jax_lets_go(executables, way, kind):
    def function(x):
        if kind == "lapack":
            return jnp.linalg.solve(jnp.eye(3), x) - 1
        return (jax.pure_callback(np.abs, LIKE_X, x) if kind == "callback" else x) - 1

    client, jitted = jax.devices()[0].client, jax.jit(function)
    gc.collect()
    before, result = len(client.live_executables()), jitted(X)
    if kind == "inspected":
        assert jitted.lower(X).compile().cost_analysis()["flops"] == 3
    remembered = weakref.ref(executables.pop())
    if way == "del":
        del jitted, function
    else:
        jax.clear_caches() if way == "clear_caches" else jitted.clear_cache()
    for _ in range(3):  # JAX's own objects go in stages
        gc.collect()
    assert (remembered(), executables) == (None, [])
    assert len(client.live_executables()) <= before
    assert result.tolist() == [0, 1, 2]


def test_an_executable_goes_while_the_main_thread_waits(executables):
    def work():
        jax.jit(lambda x: x - 2)(X)
        remembered = weakref.ref(executables.pop())
        jax.clear_caches()
        gc.collect()
        return remembered()

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() is None


def test_the_rules_are_the_cpus(agree):
    def function(x):
        choice = lax.platform_dependent(x, cpu=jnp.negative, tpu=jnp.sin, default=jnp.cos)
        return choice, jnp.linalg.eigvalsh(jnp.outer(x, x))

    agree(lambda: jax.jit(function)(X))
    assert jax.jit(function)(X)[0].tolist() == [-1, -2, -3]


def test_callbacks_run_in_order(capsys):
    seen = []

    def step(total, x):
        jax.debug.print("x is {}", x, ordered=True)
        io_callback(lambda total: seen.append(float(total)), None, total, ordered=True)
        return total + jax.pure_callback(np.square, x, x), None

    run = jax.jit(lambda xs: lax.scan(step, 0.0, xs)[0])
    assert (run(X).item(), run(X).item()) == (14, 14)
    jax.effects_barrier()
    assert seen == [0, 1, 5] * 2
    assert capsys.readouterr().out == "x is 1.0\nx is 2.0\nx is 3.0\n" * 2


def test_programs_with_the_same_text_keep_their_own_callbacks():
    first, second = (jax.jit(lambda x, f=f: jax.pure_callback(f, LIKE_X, x)) for f in (np.negative, np.square))
    assert [f(X).tolist() for f in (first, second, first)] == [[-1, -2, -3], [1, 4, 9], [-1, -2, -3]]


def test_a_callback_may_use_the_platform():
    ours, double = jax.devices()[0], jax.jit(lambda x: x * 2)
    assert jax.pure_callback(lambda x: double(jax.device_put(x, ours)), LIKE_X, X).tolist() == [2, 4, 6]


def test_a_callback_that_raises_gives_jaxs_error():
    def refuse(x):
        raise ValueError("not today")

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Fusewright: .*ValueError: not today"):
        jax.jit(lambda x: jax.pure_callback(refuse, LIKE_X, x))(X)


def test_what_cannot_be_compiled_gives_jaxs_error_with_our_message():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Fusewright: .*unknown target 'nowhere'.*check_programs.py"):
        jax.jit(jax.ffi.ffi_call("nowhere", LIKE_X))(X)


def test_what_cannot_fit_gives_jaxs_error():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Fusewright: .*memory"):
        jnp.zeros((1 << 22, 1 << 22))


def test_ahead_of_time():
    compiled = jax.jit(lambda x: jnp.sort(x * x)[::-1] + 1).lower(LIKE_X).compile()
    assert compiled(X).tolist() == [10, 5, 2]
    assert deserialize_and_load(*serialize(compiled))(X).tolist() == [10, 5, 2]
    with pytest.raises(jax.errors.JaxRuntimeError, match="callbacks cannot be serialized"):
        serialize(jax.jit(lambda x: jax.pure_callback(np.square, x, x)).lower(X).compile())


def test_costs_and_memory():
    matrix = jax.ShapeDtypeStruct((8, 8), np.float32)
    compiled = jax.jit(jnp.matmul, donate_argnums=0).lower(matrix, matrix).compile()
    memory = compiled.memory_analysis()
    assert compiled.cost_analysis()["flops"] == 2 * 8**3
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.host_temp_size_in_bytes) == (512, 256, 0)


def test_the_cost_of_a_lowered_function_that_no_memory_would_hold():
    matrix = jax.ShapeDtypeStruct((2**20, 2**20), np.float32)
    assert jax.jit(jnp.matmul).lower(matrix, matrix).cost_analysis()["flops"] == 2 * 2**60


def test_a_wish_for_profile_guided_scheduling_changes_nothing():
    from jax._src import config

    tripled = jax.jit(lambda x: x * 3)
    with config.enable_pgle(True), config.pgle_profiling_runs(1):
        assert [tripled(X).tolist() for _ in range(3)] == [(X * 3).tolist()] * 3


def test_a_module_given_to_the_client_itself():
    (device,) = jax.devices()
    text, options = jax.jit(lambda x: x * 3).lower(LIKE_X).as_text(), jax.extend.backend.get_compile_options(1, 1)
    loaded = device.client.compile_and_load(text, [device], options)
    assert loaded.execute([jax.device_put(X)])[0].tolist() == [3, 6, 9]
    unknown = jax.jit(jax.ffi.ffi_call("nowhere", LIKE_X)).lower(LIKE_X).as_text()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"Fusewright: .*unknown target 'nowhere'"):
        device.client.compile_and_load(unknown, [device], options)


def test_an_exported_function_runs_on_either_platform(agree):
    exported = export.export(jax.jit(jnp.sin))(LIKE_X)
    assert exported.platforms == ("cpu",)
    agree(lambda: exported.call(X))


class WithoutJax(pickle.Unpickler):
    """Finds the plug-in's own bytes in a pickle of another release of JAX, whose classes this one may lack."""

    class Anything(dict):
        def __new__(cls, *args, **kwargs):
            return super().__new__(cls)

        __init__ = __setstate__ = lambda *args, **kwargs: None

        def __call__(self, *args):
            return self

        __hash__ = object.__hash__

    def find_class(self, module, name):
        return self.Anything

    def persistent_load(self, key):
        if key[0] == "exec":
            self.executable = key[1]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[2].glob("stored/*/*.pickle")), ids=lambda path: path.stem
)
def test_an_executable_that_a_release_stored_still_runs(path):
    if jax.__version__.startswith(path.stem.removeprefix("executable-jax-")):
        trees = jax.tree.structure(((X,), {})), jax.tree.structure((X, X))
        total, number = deserialize_and_load(path.read_bytes(), *trees)(jax.device_put(X))
    else:
        with path.open("rb") as file:
            (reader := WithoutJax(file)).load()
        loaded = jax.devices()[0].client.deserialize_executable(reader.executable, jax.devices())
        total, number = loaded.execute([jax.device_put(X)])
    assert (total.tolist(), number.item()) == ([6, 8, 10], pytest.approx(8.838))


def test_a_ragged_dot_stays_one_op_unless_it_is_exported():
    x, w, sizes = np.ones((9, 4), np.float32), np.arange(24, dtype=np.float32).reshape(3, 4, 2), np.int32([2, 0, 7])
    function = jax.jit(lax.ragged_dot)
    assert np.array_equal(function(x, w, sizes), np.repeat(w.sum(1), sizes, axis=0))
    assert "chlo.ragged_dot" in function.lower(x, w, sizes).as_text()
    assert "chlo.ragged_dot" not in export.export(function)(x, w, sizes).mlir_module()
