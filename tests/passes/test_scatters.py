import numpy as np
import pytest
from programs import checked, program, steps

import fusewright as fw

_COMBINERS = {
    "set": "set { a = f32[] parameter(0) ROOT b = f32[] parameter(1) }",
    "mix": "mix { a = f32[] parameter(0) b = f32[] parameter(1) r = subtract(b, a) }",
}


def scatter(points, rows, width=1, combiner="add_f32", batch=1):
    t = combiner.partition("_")[2] or "f32"
    attrs = "update_window_dims={2}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=2"
    entry = f"""x = {t}[{batch},{rows},{width}] parameter(0) at = s32[{batch},{points},1] parameter(1)
      terms = {t}[{batch},{points},{width}] parameter(2)
      r = scatter(x, at, terms), {attrs}, input_batching_dims={{0}}, scatter_indices_batching_dims={{0}},
        to_apply={combiner}"""
    return program(entry, _COMBINERS.get(combiner, ""))


def arguments(text, values):
    """Some indices fall outside, and a third are the same."""
    random = np.random.default_rng(0)
    x, at, terms = (parameter.shape for parameter in fw.parse(text).entry.parameters)
    places = np.where(random.random(at.dims) < 0.3, 1, random.integers(-2, x.dims[1] + 2, at.dims)).astype("i4")
    return values(random, x.dims).astype(x.dtype.numpy), places, values(random, terms.dims).astype(x.dtype.numpy)


def most_tasks(executable):
    return max(kernel.tasks for kernel in executable.explain().kernels)


@pytest.mark.parametrize(
    ("shape", "tasks"),
    [
        ((70_001, 50, 1, "add_f32"), 9),  # totals of their own, and a task that clears the copies of a small target
        ((70_001, 500, 1, "add_s32"), 7),
        ((70_001, 500, 1, "max_f32"), 8),
        ((40_000, 9, 3, "add_c64"), 8),
        ((9001, 20_000, 16, "add_f32"), 7),  # rows that they own
        ((9001, 50, 16, "set"), 7),
        ((9001, 50, 16, "mix"), 7),
        ((700, 3000, 1, "add_f32", 56), 56),  # a batch
        ((40_001, 100_000, 1, "add_f32"), 1),  # no task could take enough off the others
        ((40_001, 50, 1, "mix"), 1),
    ],
)
def test_tasks_share_a_scatter_and_change_no_bit(shape, tasks):
    text = scatter(*shape)
    shared = checked(text, *arguments(text, lambda random, dims: random.integers(-3, 4, dims)), threads=7)
    assert most_tasks(shared) == tasks
    args = arguments(text, lambda random, dims: random.normal(size=dims))
    assert shared(*args).tobytes() == fw.compile(text, threads=1)(*args).tobytes()


def test_tasks_share_the_columns_of_a_scatter_that_has_an_index_for_each_element():
    text = program("""x = f32[900,128] parameter(0) at = s32[700,128] parameter(1) terms = f32[700,128] parameter(2)
      r = scatter(x, at, terms), inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=2,
        update_window_dims={}, input_batching_dims={1}, scatter_indices_batching_dims={1}, to_apply=add_f32""")
    shared = checked(text, *arguments(text, lambda random, dims: random.integers(-3, 4, dims)), threads=3)
    assert most_tasks(shared) == 4
    args = arguments(text, lambda random, dims: random.normal(size=dims))
    assert shared(*args).tobytes() == fw.compile(text, threads=1)(*args).tobytes()


@pytest.mark.parametrize("combiner", ["add_f32", "set", "mix"])
@pytest.mark.parametrize("axis", [0, 1])
def test_columns_are_scattered_row_by_row(axis, combiner):
    whole, part = ("300,500", "300,700") if axis else ("500,300", "700,300")
    text = program(
        f"""x = f32[{whole}] parameter(0) at = s32[700,1] parameter(1) terms = f32[{part}] parameter(2)
          r = scatter(x, at, terms), update_window_dims={{{1 - axis}}}, inserted_window_dims={{{axis}}},
            scatter_dims_to_operand_dims={{{axis}}}, index_vector_dim=1, to_apply={combiner}""",
        _COMBINERS.get(combiner, ""),
    )
    shared = checked(text, *arguments(text, lambda random, dims: random.integers(-3, 4, dims)), threads=3)
    assert (most_tasks(shared) > 1, "remainder.u32" in shared.emit("loops")) == (True, axis == 0)  # rows have owners
    args = arguments(text, lambda random, dims: random.normal(size=dims))
    assert shared(*args).tobytes() == fw.compile(text, threads=1)(*args).tobytes()


def test_sums_that_are_set_aside_keep_infinities_and_the_sign_of_zero():
    at = (np.arange(3000, dtype="i4") % 3).reshape(1, -1, 1)
    terms = np.float32([-0.0, np.inf, 1])[at]
    total = fw.compile(scatter(3000, 4))(np.full((1, 4, 1), -0.0, "f4"), at, terms)
    assert total.tobytes() == np.float32([-0.0, np.inf, 1000, -0.0]).tobytes()


def strided(first, step, count=40, t="f32", index="s32"):
    """Adds to those columns of an array of 100."""
    return program(f"""x = {t}[30,100] parameter(0) terms = {t}[30,{count}] parameter(1)
      n = {index}[{count}] iota(), iota_dimension=0 a = {index}[] constant({first}) b = {index}[] constant({step})
      firsts = {index}[{count}] broadcast(a), dimensions={{}} steps = {index}[{count}] broadcast(b), dimensions={{}}
      far = multiply(n, steps) at = add(firsts, far)
      r = scatter(x, at, terms), update_window_dims={{0}}, inserted_window_dims={{1}}, index_vector_dim=1,
        scatter_dims_to_operand_dims={{1}}, unique_indices=true, to_apply=add_{t}""")


@pytest.mark.parametrize(
    ("text", "is_plain"),
    [
        (strided(1, 2), True),
        (strided(99, -2, t="c64"), True),
        (strided(21, 2, index="u8"), True),
        (strided(22, 2), False),  # the last falls outside
        (strided(-1, 2), False),
        (strided(5, 0), False),  # they are not unique after all
        (strided(0, 64, count=5, index="u8"), False),  # they wrap
    ],
)
def test_a_scatter_at_a_stride_is_a_plain_loop(text, is_plain):
    assert ("if " not in (loops := checked(text).emit("loops")) and "through memory" not in loops) == is_plain


def test_strided_updates_of_a_loops_state_are_made_in_place():
    jax = pytest.importorskip("jax")

    def relax(x):
        def sweep(_, x):
            x = x.at[1:-1:2, ::3].set(x[:-2:2, ::3] + x[2::2, ::3])
            return x.at[::-2, 5:50].max(x[1::2, 6:51] % 7)

        return jax.lax.fori_loop(0, 9, sweep, x)

    x = np.random.default_rng(0).integers(0, 5, (200, 300), "i4")
    executable = fw.jit(relax).compile(x)
    np.testing.assert_array_equal(executable(x), jax.jit(relax)(x))
    assert "if " not in executable.emit("loops")
    assert steps(executable).count("copy") == 2  # the first values of the state and of the counter


@pytest.mark.parametrize(
    "op",
    [
        "gather(x, at), offset_dims={0}, collapsed_slice_dims={1}, start_index_map={1}, slice_sizes={30,1}",
        "scatter(x, at, terms), update_window_dims={0}, inserted_window_dims={1}, scatter_dims_to_operand_dims={1},"
        " unique_indices=true, to_apply=add_f32",
    ],
)
def test_the_bits_of_a_negative_narrow_index_are_not_a_position(op):
    given = "x = f32[30,100] parameter(0) terms = f32[30,1] parameter(1) at = s4[1] constant({-2})"
    checked(program(f"{given} r = {op}, index_vector_dim=1"), without="simplify")
