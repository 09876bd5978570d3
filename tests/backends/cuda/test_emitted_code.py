"""Unrolling, flush-to-zero, names and the width of indices, as the emitted text shows them."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from backends.gpu.test_tensor_cores import product
from programs import checked, program

import fusewright as fw
from fusewright.backends.cuda.architectures import PTX_VERSIONS, ptx_version
from fusewright.tools.cli import main

OPERANDS = "a = f32[2,2] parameter(0)\nb = f32[2,2] parameter(1)\n"
SUM = program(
    f"{OPERANDS}fusion = f32[2,2] fusion(a, b), kind=kLoop, calls=fused", f"fused {{ {OPERANDS} r = add(a, b) }}"
)
BOTH = program(
    f"{OPERANDS}fusion = (f32[2,2], f32[2,2]) fusion(a, b), kind=kLoop, calls=fused",
    f"fused {{ {OPERANDS} s = add(a, b)\np = multiply(a, b)\nr = tuple(s, p) }}",
)


def binary(opcode, shape, name="r"):
    return program(f"a = {shape} parameter(0)\nb = {shape} parameter(1)\n{name} = {opcode}(a, b)")


def exponential(shape):
    return program(f"x = {shape} parameter(0)\nr = exponential(x)")


def emitted(text, stage, **options):
    return fw.compile(text, target="cuda", arch="sm_90", **options).emit(stage)


def outline(text, name, **options):
    function = re.search(rf"^define [^\n]*@{name}\(.*?^}}", emitted(text, "llvm", **options), re.S | re.M)[0]
    return re.findall(r"fadd|fmul|(?:load|store) (?:<\d+ x \w+>|\w+)", function)


@pytest.mark.parametrize(
    ("max_unroll", "lanes", "vector"),
    [(1, 1, "float"), (3, 2, "<2 x float>"), (8, 4, "<4 x float>"), (None, 4, "<4 x float>")],
)
def test_a_thread_loads_vectors_and_adds_lane_by_lane(max_unroll, lanes, vector):
    expected = [*[f"load {vector}"] * 2, *["fadd"] * lanes, f"store {vector}"]
    assert outline(SUM, "fusion", max_unroll=max_unroll) == expected
    assert outline(binary("add", "f32[2,2]", "add"), "add", max_unroll=max_unroll) == expected


def test_two_results_alternate_and_are_stored_last():
    expected = [*["load <2 x float>"] * 2, *["fadd", "fmul"] * 2, *["store <2 x float>"] * 2]
    assert outline(BOTH, "fusion", max_unroll=2) == expected


@pytest.mark.parametrize(
    ("shape", "lanes"),
    [("f32[7,9]", 1), ("f32[3,334]", 2), ("f32[5,100]", 4), ("f64[512]", 2), ("bf16[512]", 8), ("s8[512]", 16)],
)
def test_the_factor_divides_the_count_and_fills_sixteen_bytes(target, shape, lanes):
    executable = checked(binary("add", shape), target=target)
    assert [kernel.lanes for kernel in executable.explain().kernels] == [lanes]
    ptx = executable.emit("ptx")
    assert (ptx.count("ld.global.nc"), ptx.count("st.global")) == (2, 1)


@pytest.mark.parametrize(
    ("options", "spelling"),
    [({"ftz": True}, "mul.ftz.f32"), ({}, "mul.f32"), ({"contract": False}, "mul.rn.f32")],
)
def test_the_spelling_of_a_multiply(options, spelling):
    ptx = emitted(binary("multiply", "f32[100,100]"), "ptx", max_unroll=1, **options)
    assert re.findall(r"mul\S*f32", ptx) == [spelling]


@pytest.mark.parametrize(("ftz", "counts"), [(True, (2, 0)), (False, (1, 1))])
def test_an_exponential_flushes_its_scale_only_if_asked(ftz, counts):
    ptx = emitted(exponential("f32[100,100]"), "ptx", max_unroll=1, ftz=ftz)
    assert (ptx.count("ex2.approx.ftz.f32"), ptx.count("ex2.approx.f32")) == counts


@pytest.mark.parametrize("ftz", [False, True])
def test_subnormal_values(target, ftz):
    a, b = np.float32([1e-40, 1e-30, -1e-30, 2]), np.float32([1e10, 1e-10, 1e-10, 3])
    product = fw.compile(binary("multiply", "f32[4]"), target=target, ftz=ftz)(a, b)
    assert product.tobytes() == (np.float32([0, 0, -0.0, 6]) if ftz else a * b).tobytes()
    x = np.float32([-88, -100, -103])
    tiny = fw.compile(exponential("f32[3]"), target=target, ftz=ftz)(x)
    np.testing.assert_allclose(tiny, np.exp(x.astype(float)) * (not ftz), rtol=3e-7, atol=0 if ftz else 2**-149)


def test_the_exponential_is_accurate_to_its_ends(target):
    x = np.float32([*np.linspace(-87, 88.72, 9994), 88.73, 1e30, np.inf, -104.5, -np.inf, np.nan])
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(fw.compile(exponential("f32[10000]"), target=target)(x), expected, rtol=4 * 2.0**-23)


def test_a_product_with_one_use_contracts_unless_forbidden():
    text = program("a = f32[3] parameter(0)\nb = f32[3] parameter(1)\nr = add(multiply(a, b), b)")
    assert "fma.rn.f32" in emitted(text, "ptx")
    assert "fma" not in emitted(text, "ptx", contract=False)


def test_indices_are_narrow_where_sizes_allow():
    assert not re.search(r"(add|mul|shl|icmp \w+) i64", emitted(binary("add", "s8[1000,1001]"), "llvm"))
    assert re.search(r"(add|mul|shl|icmp \w+) i64", emitted(binary("add", "s8[50000,50001]"), "llvm"))


AWKWARD_NAMES = program(
    "a = f32[4] parameter(0)\nb = f32[6] parameter(1)\nc = f32[100000] parameter(2)\nd = f32[100002] parameter(3)\n"
    "fusion.1 = negate(a)\nfusion_1 = negate(c)\nWARP_SZ = sine(d)\nr = tuple(fusion.1, fusion_1, WARP_SZ)"
)


def test_kernels_are_named_after_instructions_and_differ(target):
    names = re.findall(r"\.entry (\w+)\(", checked(AWKWARD_NAMES, target=target, tolerance=1e-6).emit("ptx"))
    assert sorted(names) == ["WARP_SZ_2", "fusion_1", "fusion_1_2"]


def test_the_ptx_is_as_old_as_will_do():
    assert ".version 7.8" in fw.compile("r = negate(f32[4] x)", target="cuda", arch="sm_90").emit("ptx")
    assert [ptx_version("sm_80", 512), ptx_version("sm_80", 513), ptx_version("sm_100", 513)] == [78, 81, 86]


@pytest.mark.parametrize("arch", PTX_VERSIONS)
def test_nvidias_assembler_accepts_the_ptx(arch):
    pytest.importorskip("cuda.bindings.nvjitlink")
    complaint = runpy.run_path(str(Path(__file__).with_name("check_assembly.py")))["complaint"]
    text = program(
        "x = f32[64,300] parameter(0)\ni = s32[5,1] parameter(1)\nu = s8[5] parameter(2)\nt = s8[9] parameter(3)\n"
        "add = reduce(sine(x), f32[] constant(0)), dimensions={1}, to_apply=max_f32\n"
        "s = scatter(t, i, u), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
        " index_vector_dim=1, to_apply=mul_s8\nh = f16[64] convert(add)\nb = bf16[64] convert(add)\n"
        "r = tuple(add, s, multiply(h, h), sqrt(subtract(b, sqrt(b))))"
    )
    ptx = fw.compile(text, target="cuda", arch=arch).emit("ptx")
    assert f".target {arch}" in ptx
    assert complaint(ptx, arch) is None
    assert "error" in complaint(ptx.replace("shfl.sync", "shfl.never"), arch)
    for t, total in [("bf16", "f32"), ("f16", "f32"), ("f32", "f32"), ("s8", "s32"), ("u8", "s32")]:
        ptx = fw.compile(product(t, t, total, (64, 64, 64)), target="cuda", arch=arch, tf32=True).emit("ptx")
        assert ("mma.sync" in ptx, complaint(ptx, arch)) == (arch != "sm_75", None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "sm_50"}, "unknown GPU architecture 'sm_50'"),
        ({"max_unroll": 0}, "max_unroll must be a whole number"),
        ({"tf32": 1}, "tf32 must be True or False"),
        ({"device": -1}, "device must be the number of a GPU"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(fw.Error, match=cause):
        fw.compile(SUM, target="cuda", **options)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    (tmp_path / "sum.hlo").write_text(SUM)
    words = ["--emit", "ptx", "--target", "cuda", "--arch", "sm_80", "--ftz", "--max-unroll", "2"]
    monkeypatch.setattr("sys.argv", ["fusewright", "compile", str(tmp_path / "sum.hlo"), *words])
    with pytest.raises(SystemExit) as stopped:
        main()
    ptx = capsys.readouterr().out
    assert not stopped.value.code and ".target sm_80" in ptx and ptx.count("add.rn.ftz.f32") == 2
