import platform

import numpy as np
import pytest
from programs import arguments, checked, program

import fusewright as fw

on_x86 = pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="needs an x86-64 machine")


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
@pytest.mark.parametrize("size", [3, 1_000_000])
def test_subnormals_survive_unless_ftz_is_set(target, size):
    text = program(f"x = f32[{size}] parameter(0) y = f32[{size}] parameter(1) r = tuple(multiply(x, y), add(x, x))")
    tiny, scale = np.full(size, 1e-40, np.float32), np.full(size, 0.5, np.float32)
    small = np.full(size, 2e-38, np.float32)
    flushing, keeping = (fw.compile(text, target=target, ftz=ftz, threads=3) for ftz in (True, False))
    assert not flushing(small, scale)[0].any()  # a subnormal result
    assert not flushing(tiny, scale)[1].any()  # a subnormal operand
    # The same threads, and the caller's own arithmetic, are as they were.
    assert np.array_equal(keeping(small, scale)[0], small * scale)
    assert np.array_equal(keeping(tiny, scale)[1], tiny + tiny)
    assert (small * scale).all()


def multiply_add(size, root="add(product, z)"):
    parameters = " ".join(f"{name} = f32[{size}] parameter({n})" for n, name in enumerate("xyz"))
    return program(f"{parameters} product = multiply(x, y) r = {root}")


NEAR_ONE = np.float32(1 + 2**-12)  # its square is 1 + 2^-11 + 2^-24, whose last term a rounding loses


def lost_term(text, size, **options):
    x = np.full(size, NEAR_ONE)
    result = fw.compile(text, **options)(x, x, -(x * x))
    return set((result[0] if isinstance(result, tuple) else result).tolist())


@pytest.mark.parametrize("size", [1, 37, 100_003])
def test_without_contract_a_multiply_and_an_add_round_twice(size):
    assert lost_term(multiply_add(size), size, contract=False) == {0.0}


def test_with_contract_they_round_once_where_the_processor_can():
    has_fma = any(name in fw.compile(multiply_add(8)).emit("asm") for name in ("vfmadd", "fmla"))
    assert lost_term(multiply_add(37), 37) == {2.0**-24 if has_fma else 0.0}
    assert "vfmadd" in fw.compile(multiply_add(8), arch="x86-64-v3").emit("asm")


def test_a_product_that_is_seen_elsewhere_rounds_first():
    assert lost_term(multiply_add(37, "tuple(add(product, z), product)"), 37) == {0.0}


def test_without_contract_a_dot_has_no_fused_instruction():
    text = program("x = f32[64,64] parameter(0) r = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}")
    assert "vfmadd" not in fw.compile(text, arch="x86-64-v3", contract=False).emit("asm")
    assert "vfmadd" in fw.compile(text, arch="x86-64-v3").emit("asm")


SUMS = program("""
    x = f32[1021,700] parameter(0)
    y = f32[700,90] parameter(1)
    zero = f32[] constant(0)
    e = exponential(x)
    all = reduce(e, zero), dimensions={0,1}, to_apply=add_f32
    rows = reduce(e, zero), dimensions={1}, to_apply=add_f32
    columns = reduce(e, zero), dimensions={0}, to_apply=add_f32
    product = dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    gram = dot(product, product), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    vector = dot(rows, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    running = reduce-window(x, zero), window={size=1x700 pad=0_0x699_0}, to_apply=add_f32
    r = tuple(all, rows, columns, product, gram, vector, running)
""")


def test_every_thread_count_gives_the_same_bits():
    executables = [checked(SUMS, tolerance=1e-5, threads=threads) for threads in (1, 2, 7)]
    args = arguments(SUMS)
    assert len({b"".join(result.tobytes() for result in executable(*args)) for executable in executables * 2}) == 1
    assert [max(kernel.tasks for kernel in each.explain().kernels) > 1 for each in executables] == [False, True, True]


@on_x86
def test_the_oldest_x86_64_gives_right_results():
    assert "ymm" not in checked(SUMS, tolerance=1e-5, arch="x86-64").emit("asm")


@pytest.mark.parametrize(("arch", "register"), [("x86-64-v3", "ymm"), ("znver4", "zmm"), ("neoverse-n1", ".4s")])
def test_each_arch_gets_its_own_vectors(arch, register):
    assert register in fw.compile(SUMS, arch=arch, ftz=True).emit("asm")


def test_llvm_knows_every_arch_that_we_accept(capfd):
    from fusewright.backends.cpu.processors import ARCHS

    for arch in ARCHS:
        fw.compile(multiply_add(8), arch=arch)
    assert capfd.readouterr().err == ""


@on_x86
def test_code_for_another_machine_compiles_and_refuses_to_run():
    executable = fw.compile(multiply_add(8), arch="apple-m1")
    with pytest.raises(fw.Error, match=r"'apple-m1' cannot run on this machine"):
        executable(*arguments(multiply_add(8)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cpuu"}, "did you mean 'cpu'"),
        ({"arch": "haswel"}, "did you mean 'haswell'"),
        ({"threads": 0}, "threads must be"),
        ({"ftz": "yes"}, "ftz must be True or False"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(fw.Error, match=message):
        fw.compile(multiply_add(8), **options)
