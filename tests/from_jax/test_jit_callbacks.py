import numpy as np
import pytest

import fusewright as fw

jax = pytest.importorskip("jax")
io_callback = pytest.importorskip("jax.experimental").io_callback

X = np.float32([1, 2, 3])


@pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-sim"])
@pytest.mark.parametrize("ordered", [False, True])
def test_effects_happen_once_and_in_order(target, ordered, capsys):
    def tell(x):
        print("told", int(x))
        return x * 2

    def step(total, x):
        jax.debug.print("step {:.0f}", x, ordered=ordered)
        jax.lax.cond(x == 2, lambda: jax.debug.print("two", ordered=ordered), lambda: None)
        return total + io_callback(tell, x, x, ordered=ordered), None

    @fw.jit(target=target, donate_argnums=0)
    def run(xs):
        jax.debug.print("start", ordered=ordered)
        total = jax.lax.scan(step, np.float32(0), xs)[0]
        io_callback(tell, total, total, ordered=ordered)
        return jax.pure_callback(np.flip, xs, xs + total)

    for _ in range(2):
        assert run(X.copy()).tolist() == [15, 14, 13]
        said = "start, step 1, told 1, step 2, two, told 2, step 3, told 3, told 12"
        assert capsys.readouterr().out.splitlines() == said.split(", ")


def test_code_from_the_cache_calls_its_own_functions():
    def through(function):
        return fw.jit(lambda x: 5 * jax.pure_callback(function, x, x)).compile(X)

    negating, squaring = through(np.negative), through(np.square)
    assert squaring.was_cached
    np.testing.assert_equal([negating(X), squaring(X)], [-5 * X, 5 * X**2])


def test_a_callback_may_keep_its_arguments_and_call_another_function():
    kept, double = [], fw.jit(lambda x: 2 * x)

    def keep(x):
        kept.append(x)
        return double(x)

    fw.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, x: io_callback(keep, x, x), x))(X)
    np.testing.assert_equal(np.array(kept), [X, 2 * X, 4 * X])


def test_what_a_callback_raises_stops_the_run_and_no_later_one():
    def check(x):
        if x[0] < 0:
            raise KeyError("negative") if x[0] == -1 else KeyboardInterrupt
        return x[: 3 if x[0] else 2]

    function = fw.jit(lambda x: jax.pure_callback(check, x, x) + 1)
    with pytest.raises(fw.Error, match="callback raised KeyError: 'negative'") as caught:
        function(-X)
    assert isinstance(caught.value.__cause__, KeyError)
    with pytest.raises(KeyboardInterrupt):
        function(-2 * X)
    with pytest.raises(fw.Error, match="Incorrect output shape"):
        function(0 * X)
    np.testing.assert_equal(function(X), X + 1)


def test_text_alone_has_no_functions_even_after_a_jit():
    function = fw.jit(lambda x: jax.pure_callback(np.sin, x, x))
    function(X)
    with pytest.raises(fw.Error, match="not part of the program's text"):
        fw.compile(function.lower(X).as_text())(X)
