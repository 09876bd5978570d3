"""The SPIR-V itself, which needs no device."""

import re
import shutil
from dataclasses import replace

import pytest
from backends.vulkan.check_modules import DEVICES, complaint
from programs import program

import fusewright as fw
from fusewright.backends.vulkan.compilation import Compilation
from fusewright.backends.vulkan.features import BASELINE, Features
from fusewright.options import Options


def compiled(text, features=BASELINE, **options):
    return Compilation(fw.parse(text), Options(target="vulkan", **options), features)


def emitted(text, features=BASELINE, **options):
    return compiled(text, features, **options).emit("spirv")


def of_two(shape, result="add(a, b)"):
    return program(f"a = {shape} parameter(0)\nb = {shape} parameter(1)\nr = {result}")


def accesses(spirv):
    return [(kind, int(size)) for kind, size in re.findall(r"Op(Load|Store) .* Aligned (\d+)", spirv)]


@pytest.mark.parametrize(
    ("shape", "max_unroll", "size", "count"),
    [
        *(("f32[64]", None, 16, 1), ("f32[64]", 1, 4, 1), ("f32[64]", 3, 8, 1), ("f32[64]", 8, 16, 2)),
        *(("f32[7,9]", None, 4, 1), ("f64[64]", None, 16, 1), ("bf16[64]", None, 16, 1), ("s8[64]", None, 16, 1)),
        *(("s8[12]", None, 4, 1), ("s8[6]", None, 1, 2)),
    ],
)
def test_a_thread_loads_and_stores_vectors(shape, max_unroll, size, count):
    found = accesses(emitted(of_two(shape), max_unroll=max_unroll))
    assert found == [("Load", size)] * 2 * count + [("Store", size)] * count


@pytest.mark.parametrize(("start", "sizes"), [(4, [16]), (2, [8, 8]), (1, [4, 8, 4])])
def test_a_vector_is_always_aligned(start, sizes):
    text = program(f"x = f32[80] parameter(0)\nr = slice(x), slice={{[{start}:{start + 64}]}}")
    assert [size for kind, size in accesses(emitted(text)) if kind == "Load"] == sizes


@pytest.mark.parametrize(("contract", "ops"), [(True, ["Fma"]), (False, ["OpFMul", "OpFAdd"])])
def test_the_driver_may_contract_only_what_it_is_given_as_one(contract, ops):
    spirv = emitted(of_two("f32[3]", "add(multiply(a, b), b)"), contract=contract)
    assert re.findall(r"\b(Fma|OpFMul|OpFAdd)\b", spirv) == ops
    assert spirv.count("NoContraction") == (0 if contract else 2)


def test_the_math_library_is_never_rearranged():
    spirv = emitted(of_two("f32[3]", "sine(a)"))
    assert spirv.count("NoContraction") >= len(re.findall(r"\b(Fma|OpFMul|OpFAdd|OpFSub)\b", spirv)) > 10
    assert not re.search(r"\b(Sin|Cos|Exp|Log|Pow)\b", spirv)


@pytest.mark.parametrize(
    ("ftz", "independent", "modes"),
    [
        (False, False, ["Preserve 32", "Preserve 64"]),
        (True, True, ["FlushToZero 32", "Preserve 64"]),
        (True, False, ["FlushToZero 32", "FlushToZero 64"]),
    ],
)
def test_float_controls(ftz, independent, modes):
    text, both = of_two("f32[3]", "f64[3] convert(add(a, b))"), (32, 64)
    features = replace(BASELINE, preserves_subnormals=both, flushes_subnormals=both, independent_subnormals=independent)
    assert re.findall(r"OpExecutionMode \S+ Denorm(.*)", emitted(text, features, ftz=ftz)) == modes
    assert "Denorm" not in emitted(text, ftz=ftz)


@pytest.mark.parametrize(("driver_id", "is_trusted"), [(1, False), (3, False), (4, True), (6, False)])
def test_only_nvidias_fma_is_taken_to_round_once(driver_id, is_trusted):
    spirv = emitted(of_two("f32[1]", "sqrt(a)"), BASELINE.with_driver(driver_id))
    assert len(re.findall(r"\bFma\b", spirv)) == (2 if is_trusted else 5)


SCATTER = program(
    "x = s64[7] parameter(0)\ni = s32[90,1] parameter(1)\nu = s64[90] parameter(2)\n"
    "r = scatter(x, i, u), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
    " index_vector_dim=1, to_apply=add_s64"
)


@pytest.mark.parametrize(
    ("text", "lacks", "cause"),
    [
        (of_two("f64[3]"), {"float64": False}, "64-bit floats, but a baseline Vulkan device lacks shaderFloat64"),
        (of_two("u64[3]"), {"int64": False}, "64-bit integers, but .* lacks shaderInt64"),
        (SCATTER, {"int64_atomics": False}, "updates of s64 elements that may meet, but .* shaderBufferInt64Atomics"),
        (of_two("f32[9001]"), {"group_counts": (4, 4, 4)}, "71 workgroups, but .* maxComputeWorkGroupCount"),
    ],
)
def test_what_a_device_lacks_is_refused_by_name(text, lacks, cause):
    with pytest.raises(fw.Error, match=f"'r' needs {cause}"):
        compiled(text, replace(BASELINE, **lacks))


def test_indices_are_wide_only_where_sizes_need_it():
    assert "Int64" not in emitted(of_two("s8[40000,50001]"), Features())
    assert re.search(r"OpIMul %ulong", emitted(of_two("s8[50000,50001]")))


def test_kernels_have_names_that_differ_even_as_files():
    text = "x = f32[100000] parameter(0)\ny = f32[100002] parameter(1)\nz = f32[100004] parameter(2)\n"
    text += "a.1 = negate(x)\nA_1 = negate(y)\n_b-c = negate(z)\nr = tuple(a.1, A_1, _b-c)"
    assert sorted(name.lower() for name in compiled(program(text)).kernels.modules) == ["a_1", "a_1_2", "k_b_c"]


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="needs spirv-tools")
@pytest.mark.parametrize("device", DEVICES)
def test_khronoss_validator_accepts_every_kernel(device):
    text = program(
        "x = f32[64,300] parameter(0)\ni = s32[5,1] parameter(1)\nu = s8[5] parameter(2)\nt = s8[9] parameter(3)\n"
        "a = reduce(divide(sine(x), x), f32[] constant(0)), dimensions={1}, to_apply=max_f32\n"
        "s = scatter(t, i, u), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
        " index_vector_dim=1, to_apply=mul_s8\nh = f16[64,300] convert(x)\nw = transpose(h), dimensions={1,0}\n"
        "o = sort(x), dimensions={1}, to_apply=lt_f32\nr = tuple(a, s, w, o)"
    )
    modules = compiled(text, DEVICES[device]).kernels.modules.values()
    assert [complaint(data) for data in modules] == [None] * len(modules)
    assert "error" in complaint(next(iter(modules))[:-4])
