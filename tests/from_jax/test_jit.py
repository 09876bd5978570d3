"""`fw.jit` takes what `jax.jit` takes, and gives the same values and types."""

import collections
import copy
import dataclasses
import functools
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax")
jnp = jax.numpy

X = np.float32([1, 2, 3])
Pair = collections.namedtuple("Pair", "first second")


@functools.partial(jax.tree_util.register_dataclass, data_fields=["weights"], meta_fields=["power"])
@dataclasses.dataclass
class Layer:
    weights: object
    power: int


def plain(x):
    return np.asarray(jax.random.key_data(x) if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) else x)


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for mine, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        assert (mine.dtype, mine.shape) == (wanted.dtype, wanted.shape)
        if isinstance(mine, jax.Array):
            assert jax.typeof(mine) == jax.typeof(wanted)
        if mine.dtype != jax.float0:
            np.testing.assert_allclose(plain(mine).astype(complex), plain(wanted).astype(complex), rtol=1e-5)


def counted(function):
    @functools.wraps(function)
    def traced(*args, **kwargs):
        traced.count += 1
        return function(*args, **kwargs)

    traced.count = 0
    return traced


CALLS = {
    "pytrees": (lambda t: {"b": [t["p"].first * 2, None], "a": (t["l"],)}, {"p": Pair(X, None), "l": Layer(X, 2)}),
    "python scalars": (lambda a, b, c, d: (a + 1, b * X.astype(np.float16), c * 2, ~d), 1, 2.5, 1j, True),
    "numpy scalars": (lambda a, b: (a * 2, b + 1), np.float64(0.1), np.int8(127)),
    "wide types": (lambda a, b: (a / 3, b + 1), np.ones(3), np.arange(3)),
    "narrow types": (lambda a, b: (a * 2, b + 1), X.astype(jnp.bfloat16), np.arange(3).astype(jnp.int4)),
    "strides": (lambda a, b: a + b, np.arange(6, dtype=np.float32).reshape(2, 3).T[::-1], np.broadcast_to(X[0], 2)),
    "unused": (lambda a, b, c: b + 1, np.ones(7), X, 3),
    "unchanged": (lambda a: (a, a), X),
    "empty": (lambda a: (a + 1, a.sum()), np.zeros((0, 3), np.float32)),
    "no arguments": (lambda: jnp.arange(3),),
    "no results": (lambda a: None, X),
    "one tuple": (lambda a: (a * 2,), X),
    "closure": (lambda a: a * X + jnp.asarray(X), X),
    "float0": (jax.grad(lambda a, n: (a * n).sum(), (0, 1), allow_int=True), X, np.int32(2)),
    "a key from a seed": (lambda seed: jax.random.split(jax.random.key(seed)), 5),
    "linear algebra": (lambda a: jnp.linalg.eigvalsh(jnp.diag(a) + 1), X),
}


@pytest.mark.parametrize("place", [lambda x: x, jax.device_put], ids=["numpy", "jax"])
@pytest.mark.parametrize("name", CALLS)
def test_it_agrees_with_jax(name, place):
    function, *args = CALLS[name]
    args = jax.tree.map(place, args)
    jitted = fw.jit(function)
    for _ in range(2):  # the second call may take a shorter way
        assert_same(ours := jitted(*args), jax.jit(function)(*args))
    gives_jax = any(isinstance(x, jax.Array) for x in jax.tree.leaves(args)) or name == "a key from a seed"
    for leaf in jax.tree.leaves(ours):
        assert isinstance(leaf, jax.Array if gives_jax and leaf.dtype != jax.float0 else np.ndarray)


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_a_state_with_a_key_goes_round(implementation):
    def step(state):
        key, use = jax.random.split(state["key"])
        return {"key": key, "w": state["w"].at[0].add(jax.random.key_data(use)[0] % 7), "n": state["n"] + 1}

    ours = theirs = {"key": jax.random.key(0, impl=implementation), "w": X, "n": 0}
    mine = fw.jit(traced := counted(step))
    for _ in range(3):
        ours, theirs = mine(ours), jax.jit(step)(theirs)
    assert_same(ours, theirs)
    assert traced.count == 1


@pytest.mark.parametrize("x", [X.astype(np.float16), jnp.asarray(X, np.float16)], ids=["numpy", "jax"])
def test_scalars_of_every_type_take_turns_in_one_function(x):
    ours, theirs = fw.jit(lambda x, n: x * n), jax.jit(lambda x, n: x * n)
    types = [bool, int, float, complex, np.bool_, np.int8, np.int64, np.longlong, np.float16, np.float32, np.float64]
    for n in [kind(number) for number in (3, 0, 5) for kind in types]:
        np.testing.assert_array_equal(np.asarray(ours(x, n)), np.asarray(theirs(x, n)), strict=True)
    with pytest.raises(OverflowError):
        ours(x, 1 << 31)


def test_static_arguments_are_known_by_position_by_name_and_by_type():
    @fw.jit(static_argnames="power")
    @counted
    def raised(x, power, *, shift=0):
        """Its own words."""
        return x**power + shift if type(power) is int else -x

    np.testing.assert_equal([raised(X, 2), raised(X, 3), raised(X, 2.0)], [X**2, X**3, -X])
    np.testing.assert_equal([raised(shift=1, power=2, x=X), raised(x=X, power=2, shift=2)], [X**2 + 1, X**2 + 2])
    assert raised.__wrapped__.count == 4
    assert (raised.__name__, raised.__doc__) == ("raised", "Its own words.")
    assert list(inspect.signature(raised).parameters) == ["x", "power", "shift"]
    np.testing.assert_equal(fw.jit(lambda x, n: x[:n], static_argnums=-1)(X, 2), X[:2])


def test_a_method_is_bound():
    class Scaler:
        def __init__(self, scale):
            self.scale = scale

        @functools.partial(fw.jit, static_argnums=0)
        def apply(self, x):
            return self.scale * x

    np.testing.assert_equal([Scaler(2).apply(X), Scaler.apply(Scaler(3), X)], [2 * X, 3 * X])


def test_a_program_is_kept_for_each_signature():
    function = fw.jit(traced := counted(lambda layer, y: layer.weights**layer.power * y))
    halves = X.astype(np.float16)
    first = function.compile(Layer(halves, 2), 2.0)
    assert function(Layer(halves, 2), 3.0).dtype == np.float16
    assert function.compile(Layer(jnp.asarray(halves), 2), 4.0) is first
    assert traced.count == 1
    assert function(Layer(halves, 2), np.float32(2)).dtype == np.float32
    assert function(Layer(halves, 3), 1.0).tolist() == [1, 8, 27]
    assert function(Layer(halves[:2], 3), 1.0).tolist() == [1, 8]
    assert traced.count == 4


@pytest.mark.parametrize("clear", [lambda _: jax.clear_caches(), lambda function: function.clear_cache()])
def test_clearing_the_cache_traces_again(clear):
    scale = 2
    function = fw.jit(lambda x: scale * x)
    function(X)
    scale = 3
    np.testing.assert_equal(function(X), 2 * X)
    clear(function)
    np.testing.assert_equal(function(X), 3 * X)


def test_jaxs_settings_are_part_of_the_signature():
    function, wide = fw.jit(lambda x, y: x / 3 + y), np.ones((2, 3))
    assert function(wide, X).dtype == np.float32
    with jax.enable_x64(True):
        np.testing.assert_equal(function(wide, X), wide / 3 + X)
        kept = function(jnp.asarray(wide), X)
    assert (kept.dtype, function(wide, X).dtype) == (np.float64, np.float32)
    with jax.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank_promotion"):
        function(wide, X)


def test_transformations_trace_through():
    loss = fw.jit(lambda x, power: (x**power).sum(), static_argnums=1)
    loss(X, 2)
    np.testing.assert_allclose(jax.grad(loss)(X, 2), 2 * X)
    np.testing.assert_allclose(jax.vmap(lambda x: loss(x, 2))(X), X**2)
    assert jax.jit(lambda x: loss(x, 2) + loss(X, 2))(X) == fw.jit(lambda x: 2 * loss(x, 2))(X) == 28
    assert jax.grad(lambda scale: fw.jit(lambda x: scale * x.sum())(X))(1.0) == 6
    assert loss.eval_shape(X, 2).shape == ()
    assert jax.export.export(loss)(X, 2).call(X) == 14


def test_refs_are_read_and_written():
    total, count = jax.new_ref(jnp.zeros(3)), jax.new_ref(jnp.int32(0))

    @fw.jit
    def add(into, x):
        into[...] += x
        count[...] += 1
        return into[...].sum()

    assert [add(total, X), add(total, X), count[...]] == [6, 12, 2]
    np.testing.assert_equal(np.asarray(total[...]), 2 * X)


def test_a_large_constant_is_not_compiled_in_and_does_not_change():
    weights = np.ones((1024, 512), np.float32)
    bias = jnp.ones(1 << 18)
    function = fw.jit(lambda x, unused, *, y: {"r": weights @ x + bias.sum() * y + X[0]}, donate_argnames="y")
    x = np.ones(512, np.float32)
    assert function(x, 0, y=jnp.ones(1024))["r"][0] == 512 + 2**18 + 1
    weights[:] = 0
    assert function(x, 0, y=(y := jnp.zeros(1024)))["r"][0] == 513
    assert y.is_deleted()
    assert len(function.compile(x, 0, y=np.zeros(1024)).emit("hlo")) < 10_000


def test_the_executable_takes_the_functions_arguments_or_their_leaves():
    function = fw.jit(lambda pair, n, *, y: {"sum": pair.first * n + y}, static_argnums=1)
    like = jax.ShapeDtypeStruct((3,), np.float32)
    executable = function.compile(Pair(like, like), 2, y=like)
    assert isinstance(executable, fw.Executable)
    np.testing.assert_equal([executable(Pair(X, X), y=X), executable(X, X, X)], [{"sum": 3 * X}] * 2)
    assert function.lower(Pair(X, X), 2, y=X).compile() is executable
    assert "stablehlo.multiply" in function.lower(Pair(X, X), 2, y=X).as_text()
    assert len(executable.explain().kernels) == len(executable.profile(Pair(X, X), y=X).kernels) == 1
    with pytest.raises(fw.Error, match=r"argument \['y'\] must be float32\[3\], but got float32\[2\]"):
        executable(Pair(X, X), y=X[:2])
    with pytest.raises(fw.Error, match="was compiled for arguments like"):
        executable([X, X], y=X)
    with pytest.raises(fw.Error, match="cannot transform it"):
        jax.jit(executable)(X, X, X)


def test_moving_a_function_does_not_spoil_the_cache_and_explain_knows_its_line():
    def at_line(number):
        return fw.jit(eval(compile("\n" * (number - 1) + "lambda x: jnp.tanh(x) * 77", "model.py", "eval"))).compile(X)

    first, second = at_line(10), at_line(20)
    assert (first.was_cached, second.was_cached) == (False, True)
    assert "model.py:20" in str(second.explain())


@pytest.mark.parametrize("target", ["interpreter", "cuda-sim"])
def test_other_targets(target):
    function = fw.jit(lambda x, key: jnp.exp(x) + jax.random.uniform(key, (3,)), target=target, donate_argnums=0)
    wanted = function.__wrapped__(X, jax.random.key(1))
    assert_same(function(jnp.array(X), jax.random.key(1)), wanted)
    assert target in repr(function.compile(X, jax.random.key(1)))


def test_a_gpu_takes_the_algorithm_that_attention_in_f16_asks_for():
    q = np.random.default_rng(0).normal(size=(1, 5, 2, 4)).astype(np.float16)
    attend = fw.jit(jax.nn.dot_product_attention, target="cuda-sim")
    np.testing.assert_allclose(attend(q, q, q), jax.nn.dot_product_attention(*[q.astype(np.float32)] * 3), atol=4e-3)
    assert "algorithm" in attend.lower(q, q, q).as_text()


def test_arrays_on_a_gpu_stay_there():
    resident = fw.Client.default("cuda-sim").put(X)
    double = fw.jit(lambda tree: {"x": tree["x"] * 2}, target="cuda-sim")
    result = double(double({"x": resident}))["x"]
    assert type(result) is type(resident)
    np.testing.assert_equal(np.asarray(result), 4 * X)


def test_options_reach_the_compiler():
    tiny = np.float32([1e-40])
    assert (fw.jit(lambda x: x * 2)(tiny) > 0, fw.jit(lambda x: x * 2, ftz=True)(tiny) > 0) == (True, False)


def test_results_are_committed_if_an_argument_is():
    free, committed, add = jnp.ones(3), jax.device_put(X, jax.devices()[0]), fw.jit(jnp.add)
    assert [add(free, free).committed, add(free, committed).committed] == [False, True]


@pytest.mark.parametrize("kind", ["Explicit", "Auto"])
def test_results_keep_a_mesh_of_one_device(kind):
    def function(x, key):
        return x * 2, x.sum(), jax.random.split(key)

    mesh = jax.make_mesh((1,), ("x",), axis_types=(jax.sharding.AxisType[kind],))
    args = jax.device_put(X, jax.NamedSharding(mesh, jax.P("x"))), jax.random.key(0)
    with jax.set_mesh(mesh):
        assert_same(ours := fw.jit(function)(*args), jax.jit(function)(*args))
        assert fw.jit(jax.random.split)(args[1]).sharding.mesh == mesh
    assert [result.sharding.mesh for result in (*ours, fw.jit(jnp.negative)(args[0]))] == [mesh] * 4


def test_results_are_no_transfers_and_the_guard_stays_on():
    x, negative = jnp.ones(3), fw.jit(jnp.negative)
    with jax.transfer_guard("disallow"):
        result = negative(x)
        with pytest.raises(jax.errors.JaxRuntimeError, match="Disallowed"):
            jnp.negative(X)
    assert result.tolist() == [-1] * 3


def test_a_stage_can_be_copied_and_takes_xlas_options():
    lowered = copy.copy(fw.jit(jnp.negative).lower(X))
    np.testing.assert_equal(lowered.compile(compiler_options={})(X), -X)


def test_threads_share_one_compilation():
    function = fw.jit(traced := counted(lambda x, n: x * n))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda n: function(X, n), range(40))), [X * n for n in range(40)])
    assert traced.count == 1


def test_it_can_be_copied():
    np.testing.assert_equal(copy.deepcopy(fw.jit(lambda x, n: x[:n], static_argnums=1))(X, 2), X[:2])


def test_jaxs_debugging_switches_work():
    function = fw.jit(traced := counted(lambda x: jnp.log(x - 2)), donate_argnums=0)
    assert np.isnan(function(X.copy())[0])
    with jax.debug_nans(True):
        assert function(X + 2)[0] == 0
        with pytest.raises(FloatingPointError, match=r"nan.*log"):
            function(X.copy())
    before = traced.count
    with jax.disable_jit():
        function(X), function(X)
    assert traced.count == before + 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fw.jit(abs, thread=2), fw.Error, "unknown option 'thread'; did you mean 'threads'"),
        (lambda: fw.jit(abs, target="gpu"), fw.Error, "unknown target 'gpu'"),
        (lambda: fw.jit(abs, threads=0), fw.Error, "threads must be"),
        (lambda: fw.jit(abs, donate=0, donate_argnums=0), fw.Error, "only one"),
        (lambda: fw.jit(3), TypeError, "callable"),
        (lambda: fw.jit(lambda x, name: x)(X, "text"), TypeError, "at path name"),
        (lambda: fw.jit(lambda n: n)(2**40), OverflowError, "path is n"),
        (lambda: fw.jit(lambda x, n: x, static_argnums=1)(X, []), ValueError, "hashable"),
        (lambda: fw.jit(abs)(jax.ShapeDtypeStruct((), "f4")), fw.Error, "no values"),
        (lambda: fw.jit(lambda x: jax.lax.create_token())(X), fw.Error, "cannot take or return"),
        (lambda: fw.jit(lambda x: jax.ffi.ffi_call("odd", x)(x))(X), fw.Error, r"'odd'.*\(from .*test_jit.py:\d+\)"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_without_jax_the_error_says_what_to_install():
    script = "import sys; sys.modules['jax'] = None; import fusewright as fw; fw.jit(abs)"
    last = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last.startswith("fusewright.errors.Error") and "pip install '.[jax]'" in last


def test_calls_that_take_turns_each_get_results_of_their_own_kind():
    jitted, host = fw.jit(lambda x, scale=2: x * scale), np.ones(3, np.float32)
    loose, committed = jnp.asarray(host), jax.device_put(host, jax.devices()[0])
    for _ in range(3):
        for arguments in ((), (2.0,)):
            assert type(jitted(host, *arguments)) is np.ndarray
            assert [jitted(x, *arguments).committed for x in (loose, committed, committed)] == [False, True, True]
            with jax.set_mesh(mesh := jax.make_mesh((1,), "x")):
                assert jitted(committed, *arguments).sharding.mesh == mesh
            assert jitted(committed, *arguments).tolist() == [2, 2, 2]
