"""Work that a call need not do: on state that nothing reads, on constants alone, and again along a broadcast."""

import subprocess
import sys

import numpy as np
import pytest
from programs import arguments, checked, normal_form

import fusewright as fw

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

TABLE = np.random.default_rng(0).integers(-3, 4, (96, 96)).astype(np.float32)


def hlo(function, *shapes, dtype="f4"):
    """Exported, since JAX 0.12 otherwise passes a closure's arrays as arguments."""
    specs = (jax.ShapeDtypeStruct(dims, dtype) for dims in shapes)
    return str(fw.parse(jax.export.export(jax.jit(function, keep_unused=True))(*specs).mlir_module()))


def has(opcode, function, *shapes, **options):
    """In what runs, once that has given the interpreter's values."""
    return f" {opcode}(" in checked(hlo(function, *shapes), cache=False, **options).emit("hlo")


def until_large(step, x):
    """The last of its state is a statistic."""
    return lax.while_loop(lambda s: s[0].sum() < 200, lambda s: step(*s), (x, x))


def directly(x, statistic):
    return x + 1, jnp.sort(statistic + x)


def in_a_branch(x, statistic):
    return lax.cond(x[0] > 2, directly, lambda x, statistic: (x + 2, statistic), x, statistic)


def in_an_inner_loop(x, statistic):
    return lax.while_loop(lambda s: s[0][0] < x[0] + 2, lambda s: in_a_branch(*s), (x, statistic))


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("step", [directly, in_a_branch, in_an_inner_loop])
@pytest.mark.parametrize("read", [0, 1])
def test_state_is_computed_only_if_it_is_read(target, step, read):
    assert has("sort", lambda x: until_large(step, x)[read], (20,), target=target) == read


def test_state_stays_if_it_reaches_what_is_read_only_after_some_trips():
    def function(x):
        def step(s):
            return s[0] + 1, s[2], s[3], jnp.sort(s[3] - x), jnp.tanh(s[4])

        return lax.while_loop(lambda s: s[0] < x[0] + 9, step, (0.0, x, x, x, x))[1]

    assert has("sort", function, (20,))
    assert not has("tanh", function, (20,))


@pytest.mark.parametrize("later", [1.0, 2.0])
def test_state_that_is_set_to_what_it_started_as_is_no_state(later):
    def function(x):
        def step(_, s):
            return s[0] + jnp.sort(s[1] * x), jnp.full_like(x, later)

        return lax.fori_loop(0, 9, step, (x, jnp.ones_like(x)))[0]

    normal = normal_form(fw.parse(text := hlo(function, (20,))))
    checked(text)
    assert ("sort" in normal.entry.opcodes) == (later == 1)


def test_state_stays_if_the_condition_or_an_effect_reads_it():
    def steered(x):
        return lax.while_loop(lambda s: s[1][0] < 50, lambda s: (s[0] + 1, jnp.sort(s[1] + 2)), (x, x))[0]

    assert has("sort", steered, (20,))
    seen = []

    def logged(x, statistic):
        jax.debug.callback(seen.append, statistic[0])
        return x + 5, statistic + 1

    fw.jit(lambda x: until_large(logged, x)[0])(np.zeros(20, np.float32))
    assert seen == [0, 1]


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("sort", lambda x: x * jnp.sort(TABLE)),
        ("sort", lambda x: x[jnp.argsort(TABLE)[0]]),
        ("sort", lambda x: lax.fori_loop(0, 20, lambda _, x: jnp.roll(x, 1) + jnp.sort(TABLE)[5], x)),
        ("sort", lambda x: lax.cond(x[0, 0] < 9, lambda: x * jnp.sort(TABLE), lambda: x)),
        ("sort", lambda x: x @ jnp.sort(TABLE).T),
        ("reduce", lambda x: x + (jnp.tile(TABLE, 2) @ jnp.tile(TABLE, 2).T).max(0)),
        ("scatter", lambda x: jnp.tile(x, (3, 3))[jnp.triu_indices(288)]),
    ],
)
def test_costly_work_on_constants_is_done_while_compiling(opcode, function):
    assert not has(opcode, function, (96, 96))
    assert has(opcode, function, (96, 96), without=["precompute"])


@pytest.mark.parametrize(
    ("opcode", "function"),
    [
        ("sort", lambda x: jnp.sort(TABLE + x)),
        ("sort", lambda x: x + jnp.sort(TABLE[0])),  # too little
        ("scatter", lambda x: x[jnp.triu_indices(20)]),
        ("sort", lambda x: x + jnp.sort(lax.optimization_barrier(jnp.asarray(TABLE)))),
        ("dot", lambda x: x[0, 0] + jnp.asarray(TABLE).reshape(-1, 4) @ TABLE.reshape(4, -1)),  # too large to keep
    ],
)
def test_other_work_is_left_for_the_call(opcode, function):
    assert has(opcode, function, (96, 96))


def kernel_matrix(scale=1):
    line = jnp.asarray(TABLE.ravel()[:1024])
    return jnp.sin(scale * (line[:, None] - line))


@pytest.mark.parametrize(
    ("function", "mebibytes"),
    [
        (lambda x: sum(kernel_matrix()[n : n + 1000] @ (x + n) for n in range(9)), 4),
        (lambda x: sum(kernel_matrix(n + 1) @ x for n in range(9)), 16),
    ],
)
def test_little_memory_is_kept(function, mebibytes):
    report = checked(hlo(function, (1024,)), tolerance=1e-5, cache=False).explain()
    assert report.memory.constant_bytes >> 20 == mebibytes


def test_much_work_in_a_branch_waits_until_that_is_taken():
    def function(x):
        line = jnp.asarray(TABLE.ravel()[:4096])
        return lax.cond(x > 9, lambda: x + jnp.sort(line[:, None] * line)[5, ::2].sum(), lambda: x)

    assert has("sort", function, (), without=["narrow-to-slices"])


def test_a_precomputed_value_has_the_bits_that_a_call_would_give():
    tiny = np.resize(np.float32([1e-39, 0.3, -2.5, 7]), (200, 200))
    text = hlo(lambda x: x + jnp.tanh(jnp.asarray(tiny)), ())
    for ftz in (False, True):
        once, each = (fw.compile(text, ftz=ftz, cache=False, without=names) for names in ([], ["precompute"]))
        assert " tanh(" not in once.emit("hlo")
        assert once(np.float32(0)).tobytes() == each(np.float32(0)).tobytes()


def test_code_for_another_processor_is_never_run(tmp_path):
    (source := tmp_path / "m.hlo").write_text(hlo(lambda x: x * jnp.sort(TABLE), ()))
    for flags in (["--triple", "aarch64-linux-gnu"], ["--arch", "sapphirerapids"]):
        subprocess.run(
            [sys.executable, "-m", "fusewright", "export", source, "-o", tmp_path / "m.o", *flags], check=True
        )
    other = "x86-64" if "aarch64" in fw.compile("x = f32[] parameter(0)").emit("llvm") else "neoverse-n1"
    assert " sort(" in fw.compile(hlo(lambda x: x * jnp.sort(TABLE), ()), arch=other, cache=False).emit("hlo")


@pytest.mark.parametrize(
    ("function", "is_general"),
    [
        (lambda x: jnp.vander(x, 5), False),
        (lambda x: x[:, None] ** jnp.arange(4), False),
        (lambda x: x[:, None] ** (jnp.arange(3.0) + 2), False),
        (lambda x: (x * x)[:, None] ** np.float32([0.5, 3, 1]), False),
        (lambda x: jnp.vander(2 * jnp.sign(x), 32), False),
        (lambda x: jnp.vander(2 * jnp.sign(x), 33), True),
        (lambda x: x[:, None] ** (jnp.arange(6.0) - 1), True),
        (lambda x: x ** abs(x), True),
    ],
)
def test_a_few_small_exponents_need_no_logarithm(function, is_general):
    assert has("power", function, (40,)) == is_general


def flops(function, *shapes):
    return sum(kernel.flops for kernel in checked(hlo(function, *shapes), cache=False).explain().kernels)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: jax.grad(lambda b: (a @ b).sum())(b),
        lambda a, b: a @ jnp.broadcast_to(b[:, :1], b.shape),
        lambda a, b: jnp.broadcast_to(a[0], a.shape) @ b,
        lambda a, b: jnp.einsum("bk,bk->b", *(jnp.broadcast_to(x.ravel(), (64, 4096)) for x in (a, b))),
        lambda a, b: jnp.broadcast_to(a, (64, 64, 64)).sum((0, 1)),
        lambda a, b: jnp.broadcast_to(a, (64, 64, 64)).max(0),
        lambda a, b: jnp.broadcast_to(a, (64, 64, 64)).sum(2),
    ],
)
def test_work_is_not_repeated_along_a_broadcast(function):
    assert flops(function, (64, 64), (64, 64)) < 64**3 / 8


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a @ jnp.broadcast_to(b[0], b.shape),
        lambda a, b: jnp.einsum("bik,bk->bi", jnp.broadcast_to(a, (64, 64, 64)), b),
        lambda a, b: jnp.broadcast_to(jnp.sign(a), (64, 64, 64)).prod(0),
    ],
)
def test_work_that_differs_along_a_broadcast_is_all_done(function):
    assert flops(function, (64, 64), (64, 64)) >= 64**3


def test_equal_terms_that_cancel_do_not_overflow():
    checked(hlo(lambda x: jnp.broadcast_to(x, (1000, 2)).sum(), (2,)), np.float32([1e36, -1e36]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, np.bool_])
def test_a_sum_of_equal_terms_wraps_and_rounds_as_any_does(dtype):
    text = hlo(lambda x: jnp.broadcast_to(x, (3001, 7)).sum(0, dtype), (7,), dtype=dtype)
    checked(text, *arguments(text, whole=True))


def test_a_large_grid_of_indices_is_not_stored():
    def total(x, i):
        return x[:, i.astype(int)[:, None], i.astype(int)].sum((1, 2))

    assert fw.compile(hlo(total, (30, 100, 100), (2000,))).explain().temporary_bytes < 2000 * 2000
