"""Exported code, called from C: on this machine, and for AArch64 under an emulator."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright.ir.graph.dtypes import BY_NAME, TOKEN
from fusewright.runtime.arguments import leaves_of

EXAMPLES = Path(__file__).parents[3] / "examples"
ROW_SUMS = """
add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
ENTRY main {
  x = s32[512,1024] parameter(0)
  zero = s32[] constant(0)
  ROOT sums = s32[512] reduce(x, zero), dimensions={1}, to_apply=add
}
"""


def interpret(module, *args, **options):
    return leaves_of([fw.compile(module, target="interpreter", **options)(*args)])


def random_floats(module):
    random = np.random.default_rng(0)
    return [random.uniform(-1, 1, each.shape.dims).astype(each.shape.dtype.numpy) for each in module.entry.parameters]


def test_the_example_program(machine):
    module = fw.parse(EXAMPLES / "attention.hlo")
    machine.export(module, "attention.o")
    machine.build("-Wall", "-Wextra", "-Werror", "-I.", EXAMPLES / "call_attention.c", "attention.o", "-o", "example")
    args = [np.sin(pace * np.arange(16 * 128 * 64)).astype("f4").reshape(16, 128, 64) for pace in (0.1, 0.11, 0.001)]
    printed = np.array(machine.execute("example").split(), float)
    np.testing.assert_allclose(printed, interpret(module, *args)[0][:, 0, 0], atol=1e-5)


@pytest.mark.parametrize(("name", "threads"), [("mlp_train_step", 3), ("pendulum", 1)])
def test_the_bits_are_those_of_a_call_from_python(native, name, threads):
    module = fw.parse(EXAMPLES / f"{name}.hlo")
    args = random_floats(module)
    for got, want in zip(
        native.run(module, args, threads=threads), leaves_of([fw.compile(module)(*args)]), strict=True
    ):
        assert got.tobytes() == want.tobytes()


def test_transforms_and_small_eigensystems_need_no_library(machine):
    module = fw.parse("""
    ENTRY main {
      x = f32[9,3,3] parameter(0)
      e = (f32[9,3,3], f32[9,3], s32[9]) custom-call(x), custom_call_target="lapack_ssyevd_ffi",
        api_version=API_VERSION_TYPED_FFI, backend_config={mode = 86 : ui8, uplo = 76 : ui8}
      values = f32[9,3] get-tuple-element(e), index=1
      ROOT spectrum = fft(values), fft_type=RFFT, fft_length={9,3}
    }""")
    args = random_floats(module)
    np.testing.assert_allclose(machine.run(module, args)[0], interpret(module, *args)[0], atol=2e-5)


def test_every_type_converts_with_no_help_from_a_compilers_runtime(machine):
    b, dtypes = fw.Builder("types"), [dtype.name for dtype in BY_NAME.values() if dtype is not TOKEN]
    x, n = b.parameter("f64[19]"), b.parameter("u64[19]")
    narrowed = [b.convert(x, dtype) for dtype in dtypes]
    results = [*narrowed, *(b.convert(each, "f32") for each in narrowed), b.convert(n, "f16"), b.convert(n, "f32")]
    results += [b.mulhi(n, n), b.divide(n, b.popcnt(n)), b.power(n, n), b.round_nearest_even(x), b.floor(x)]
    module = b.build(b.tuple(*results))
    args = [np.linspace(0.25, 6.5, 19), np.random.default_rng(0).integers(0, 2**64, 19, dtype="u8")]
    for got, want in zip(machine.run(module, args, arch="generic"), interpret(module, *args), strict=True):
        assert got.tobytes() == want.tobytes(), want.dtype


def test_tuples_layouts_constants_tokens_and_empty_arrays(machine):
    module = fw.parse("""
        ENTRY main {
          pair = (f32[2,3]{0,1}, (token[], s8[0])) parameter(0)
          unused = pred[] parameter(1)
          x = f32[2,3]{0,1} get-tuple-element(pair), index=0
          rest = (token[], s8[0]) get-tuple-element(pair), index=1
          weights = f32[2,3] constant({{1, 2, 3}, {4, 5, -0.0}})
          y = f32[2,3]{0,1} multiply(x, weights)
          ROOT all = (f32[2,3]{0,1}, (token[], s8[0]), f32[2,3]{0,1}, f32[2,3], f32[2,3]{0,1})
            tuple(y, rest, x, weights, y)
        }""")
    x, nothing, weights = np.arange(6, dtype="f4").reshape(2, 3), np.empty(0, "i1"), np.array([[1, 2, 3], [4, 5, 0]])
    got = machine.run(module, [x, nothing, nothing, np.array(True)])
    for result, want in zip(got, [x * weights, nothing, nothing, x, weights, x * weights], strict=True):
        np.testing.assert_array_equal(result, want)


def test_large_constants(native):
    b, weights = fw.Builder("weighted"), np.random.default_rng(0).integers(0, 256, (2, 1000003), dtype="u1")
    module = b.build(b.xor(b.add(b.parameter("u8[1000003]"), b.constant(weights[0])), b.constant(weights[1])))
    np.testing.assert_array_equal(native.run(module, [weights[1]])[0], (weights[1] + weights[0]) ^ weights[1])


@pytest.mark.parametrize("ftz", [False, True])
def test_subnormals_are_flushed_only_if_asked_and_on_every_thread(machine, ftz):
    module = fw.parse("ENTRY m { x = f32[1000000] parameter(0)  ROOT y = f32[1000000] add(x, x) }")
    x = np.full(1000000, 1e-40, "f4")
    np.testing.assert_array_equal(machine.run(module, [x], ftz=ftz, threads=3)[0], 0 * x if ftz else x + x)


@pytest.mark.parametrize("machine", ["aarch64"], indirect=True)
@pytest.mark.parametrize(("arch", "cpu"), [(None, "cortex-a53"), ("neoverse-v2", "max")])
def test_code_for_a_processor_runs_on_that_one(machine, arch, cpu):
    if platform.machine() == "aarch64":
        pytest.skip("only an emulator can be any processor")
    module = fw.parse(EXAMPLES / "mlp_train_step.hlo")
    args = random_floats(module)
    for got, want in zip(machine.run(module, args, cpu, arch=arch, threads=2), interpret(module, *args), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("machine", "arch", "too_old", "suitable"),
    [
        (None, "x86-64-v3", ["qemu64", "SandyBridge", "Haswell,-fma", "Haswell,-bmi2", "Haswell,-xsave"], "Haswell"),
        (None, "znver2", ["IvyBridge"], "EPYC"),
        (None, "x86-64-v4", ["Haswell"], None),
        (None, "generic", [], "qemu64"),
        ("aarch64", "neoverse-n1", ["cortex-a72"], "cortex-a76"),
        ("aarch64", "neoverse-v2", ["neoverse-n1", "max,sve=off"], "max"),
    ],
    indirect=["machine"],
)
def test_an_older_processor_gets_an_error_code(machine, arch, too_old, suitable):
    emulator = machine.emulator or ["qemu-x86_64"]
    if platform.machine() != "x86_64" or not shutil.which(emulator[0]):
        pytest.skip("only an emulator can be any processor")
    machine.export(fw.parse(ROW_SUMS), "model.o", arch=arch, threads=2)
    (machine.folder / "once.c").write_text("""
        #include "model.h"
        static int x[model_ARG0_ELEMENTS] = {7}, sums[model_RESULT0_ELEMENTS];
        static char scratch[model_SCRATCH_BYTES];
        int main(void) { return model_run(&(const void *){x}, &(void *){sums}, scratch) + sums[0]; }
    """)
    machine.build("once.c", "model.o", "-o", "once")
    for cpu in filter(None, [*too_old, suitable]):
        done = subprocess.run([*emulator, "-cpu", cpu, machine.folder / "once"], capture_output=True, check=False)
        assert done.returncode == (7 if cpu == suitable else 2), cpu


@pytest.mark.parametrize(("machine", "threads"), [(None, 1), (None, 4), ("aarch64", 4)], indirect=["machine"])
def test_several_callers_unloading_fork_and_exit(machine, threads):
    machine.export(fw.parse(ROW_SUMS), "model.so", threads=threads)
    machine.build("-O1", "-I.", Path(__file__).with_name("lifetimes.c"), "-o", "lifetimes")
    for use in ("callers", "unloading", "exit", *["fork"] * (not machine.emulator)):  # QEMU cannot fork with threads
        machine.execute("lifetimes", use, machine.folder / "model.so", threads)


@pytest.mark.parametrize("suffix", [".o", ".so"])
def test_two_models_in_one_program_and_from_a_static_constructor(native, suffix):
    for name, opcode in (("twice", "add"), ("square", "multiply")):
        module = fw.parse(f"ENTRY m {{ x = f32[1000000] parameter(0)  ROOT y = f32[1000000] {opcode}(x, x) }}")
        native.export(module, name + suffix, threads=2)
    (native.folder / "both.c").write_text("""
        #include <stdio.h>
        #include "twice.h"
        #include "square.h"
        #include "twice.h"
        static float x[twice_ARG0_ELEMENTS], y[twice_RESULT0_ELEMENTS];
        static char scratch[twice_SCRATCH_BYTES + square_SCRATCH_BYTES];
        static void step(void) {
          if (twice_run(&(const void *){x}, &(void *){y}, scratch)) puts("failed");
          if (square_run(&(const void *){y}, &(void *){x}, scratch + 1)) puts("failed");
          printf("%g\\n", x[999999]);
        }
        __attribute__((constructor)) static void before(void) { x[999999] = 1; step(); }
        __attribute__((destructor)) static void after(void) { step(); }
        int main(void) { step(); }
    """)
    native.build("both.c", *(native.folder / (name + suffix) for name in ("twice", "square")), "-o", "both")
    assert native.execute("both").split() == [b"4", b"64", b"16384"]


def test_each_call_and_each_process_draws_new_numbers(machine):
    module = fw.parse("ENTRY e { r = f64[4] rng(f64[] constant(0), f64[] constant(1)), distribution=rng_uniform }")
    drawn = [machine.run_twice(module, []) for _ in range(2)]
    assert np.unique(drawn).size == 16


def test_functions_that_kernels_share_are_exported_with_them(machine):
    """Those of the math library, and the one that launches the kernel of equal layers."""
    waves = "\n".join(f"a{n + 1} = {op}(a{n})" for n, op in enumerate(["sine", "exponential", "log-plus-one"] * 4))
    window = "window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f, feature_group_count=32"
    layers = "\n".join(f"x{n + 1} = convolution(x{n}, w), {window}" for n in range(6))
    module = fw.parse(f"""ENTRY main {{
      a0 = f32[7] parameter(0)  x0 = f32[1,64,64,32] parameter(1)  w = f32[3,3,1,32] parameter(2)
      {waves} {layers}
      ROOT r = tuple(a12, x6)
    }}""")
    text, args = fw.compile(module, threads=2, arch="haswell").emit("llvm"), random_floats(module)
    assert all(name in text for name in ("@sin.", "@launch.", "@copies."))
    for got, want in zip(machine.run(module, args, threads=2), interpret(module, *args), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5 * abs(want).max())
