"""Values where a device lacks something, or its driver has a trap."""

import re
from dataclasses import replace

import numpy as np
import pytest
from backends.gpu.targets import need_subnormals
from backends.vulkan.reduced import LEAST, reduce_features
from programs import checked, counted_loop, kernel_count, program, steps

import fusewright as fw
from fusewright.backends.gpu import running
from fusewright.backends.gpu.arrays import new_arrays
from fusewright.backends.vulkan.compilation import Compilation
from fusewright.backends.vulkan.discovery import physical_device
from fusewright.backends.vulkan.features import BASELINE
from fusewright.backends.vulkan.spirv import kernels
from fusewright.backends.vulkan.spirv.code import named
from fusewright.ir.graph.dtypes import U32
from fusewright.options import Options
from fusewright.spirv import disassemble, read


def elementwise(shape, *calls):
    lines = [f"x = {shape} parameter(0)", f"y = {shape} parameter(1)"]
    lines += [f"r{n} = {call}" for n, call in enumerate(calls)]
    return program("\n".join([*lines, f"all = tuple({', '.join(f'r{n}' for n in range(len(calls)))})"]))


def reduction(shape, dimensions, combiner):
    t = shape.partition("[")[0]
    total = f"reduce(x, {t}[] constant(1)), dimensions={{{dimensions}}}, to_apply={combiner}_{t}"
    return program(f"x = {shape} parameter(0)\nr = {total}")


def scatter(t, combiner="add"):
    return program(
        f"x = {t}[7,3] parameter(0)\ni = s32[90,1] parameter(1)\nu = {t}[90,3] parameter(2)\n"
        "r = scatter(x, i, u), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},"
        f" index_vector_dim=1, to_apply={combiner}_{t}"
    )


def all_pairs(values):
    return np.repeat(values, values.size), np.tile(values, values.size)


def assert_same(got, wanted):
    """With the signs of zeros."""
    np.testing.assert_array_equal(got, wanted, strict=True)
    np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(wanted) & (wanted == 0))


@pytest.mark.parametrize("t", ["s8", "u8", "s16", "u16", "s32", "u32", "s64", "u64"])
def test_integer_ops_at_the_ends_of_their_types(target, t):
    info = np.iinfo(fw.parse_shape(f"{t}[]").dtype.numpy)
    wanted = (info.min, info.min + 1, -7, -1, 0, 1, 5, info.bits - 1, info.max // 3, info.max)
    x, y = all_pairs(np.array([value for value in wanted if value >= info.min], info.dtype))
    names = "add", "multiply", "divide", "remainder", "maximum", "shift-left", "shift-right-arithmetic", "mulhi"
    calls = [*(f"{name}(x, y)" for name in names), "not(x)", "popcnt(x)", "count-leading-zeros(x)"]
    calls += [f"{other}[{x.size}] convert(x)" for other in ("s8", "u16", "s64", "u64", "f32")]
    checked(elementwise(f"{t}[{x.size}]", *calls), x, y, target=target, max_unroll=1)


@pytest.mark.parametrize("t", ["u32", "u64"])
def test_bits_from_two_words_are_selected_beside_one_of_them(target, t):
    x, y = np.random.default_rng(0).integers(0, 1 << 32, (2, 64), t.replace("u", "uint"))
    mask = f"{t}[64] broadcast({t}[] constant(2147483647)), dimensions={{}}"
    calls = mask, "compare(x, y), direction=LT", "select(r1, or(and(x, r0), and(y, not(r0))), y)"
    checked(elementwise(f"{t}[64]", *calls), x, y, target=target, max_unroll=1)


def test_a_widened_integer_compares_with_a_constant(target):
    text = "x = s32[5] parameter(0)\nsix = s64[5] broadcast(s64[] constant(6)), dimensions={}\n"
    text += "wide = s64[5] convert(x)\nr = compare(wide, six), direction=LE"
    checked(program(text), np.int32([-1, 0, 3, 6, 7]), target=target)


@pytest.mark.parametrize("t", ["f32", "f64"])
def test_infinities_nans_and_zeros_beside_constants(target, t):
    x, y = all_pairs(np.array([0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan], fw.parse_shape(f"{t}[]").dtype.numpy))
    zero = f"{t}[{x.size}] broadcast({t}[] constant(0)), dimensions={{}}"
    calls = [zero, "multiply(x, r0)", "add(x, r0)", "divide(r0, x)", "subtract(x, x)", "divide(x, x)", "negate(x)"]
    calls += ["maximum(x, y)", "minimum(x, y)", "maximum(x, r0)", "round-nearest-even(x)", "ceil(x)", "sqrt(x)"]
    text = elementwise(f"{t}[{x.size}]", *calls, "abs(x)", "abs(sqrt(y))")
    for got, wanted in zip(fw.compile(text, target=target)(x, y), fw.compile(text, target="interpreter")(x, y)):
        assert_same(got, wanted)


@pytest.mark.parametrize("t", ["f32", "f64"])
def test_rounding_keeps_signs_and_reaches_large_numbers(target, t):
    sizes = [0, 0.3, 0.5, 1.5, 2.5, 2**22 + 0.5, 2**30 + 0.7, 2**40 + 0.3, 2**51 + 0.5, 2**52 + 1, 1e30, np.inf]
    x = np.outer([1, -1], sizes).ravel().astype(fw.parse_shape(f"{t}[]").dtype.numpy)
    calls = ["floor(x)", "ceil(x)", "round-nearest-even(x)", "round-nearest-afz(x)", "remainder(x, y)"]
    text, y = elementwise(f"{t}[{x.size}]", *calls), np.full_like(x, 7)
    for got, wanted in zip(fw.compile(text, target=target)(x, y), fw.compile(text, target="interpreter")(x, y)):
        assert_same(got, wanted)


@pytest.mark.parametrize("ftz", [False, True])
def test_subnormals_vanish_only_if_asked_to(target, ftz):
    if not ftz:
        need_subnormals(target)
    x, y = np.float32([1e-40, 1e-30, -1e-30, 2]), np.float32([1e10, 1e-10, 1e-10, 3])
    (product,) = fw.compile(elementwise("f32[4]", "multiply(x, y)"), target=target, ftz=ftz)(x, y)
    assert_same(product, np.float32([0, 0, -0.0, 6]) if ftz else x * y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_estimates_of_quotients_and_roots_are_refined(target, monkeypatch, dtype):
    need_subnormals(target)
    reduce_features(monkeypatch, exact_division=False, fused_multiply_add=False)
    info, generator = np.finfo(dtype), np.random.default_rng(0)
    special = np.array([0, -0.0, info.smallest_subnormal, info.tiny, 1, -3, 49, info.max, np.inf, np.nan], dtype)
    bits = generator.integers(0, 256, (2, 3000 * info.bits // 8), np.uint8).view(dtype)
    x, y = np.concatenate([all_pairs(special), bits, generator.normal(size=(2, 3000)).astype(dtype)], axis=1)
    executable = fw.compile(elementwise(f"f{info.bits}[{x.size}]", "divide(x, y)", "sqrt(x)"), target=target)
    quotient, root = executable(x, y)
    assert "InverseSqrt" in executable.emit("spirv")
    with np.errstate(all="ignore"):
        is_near_tie = x == info.max
        assert_same(root[~is_near_tie], np.sqrt(x)[~is_near_tie])
        np.testing.assert_array_max_ulp(root[is_near_tie], np.sqrt(x)[is_near_tie], 1)
        is_subnormal = (abs(x / y) < info.tiny) & (x / y != 0)  # such a one is rounded twice
        assert_same(quotient[~is_subnormal], (x / y)[~is_subnormal])
        assert abs(quotient - x / y)[is_subnormal].max() <= info.smallest_subnormal


@pytest.mark.parametrize("t", ["pred", "s8", "u16", "f16"])
def test_narrow_elements_share_words_where_they_cannot_be_stored_alone(target, monkeypatch, t):
    reduce_features(monkeypatch, **LEAST)
    lines = f"x = {t}[33,35] parameter(0)\na = transpose(x), dimensions={{1,0}}\nb = reverse(x), dimensions={{1}}"
    spirv = checked(program(f"{lines}\nr = tuple(a, b)"), target=target).emit("spirv")
    assert "OpAtomicOr" in spirv and "BitAccess" not in spirv and "Int64" not in spirv


@pytest.mark.parametrize("t", ["f32", "s8", "bf16"])
def test_updates_meet_on_the_least_device(target, monkeypatch, t):
    reduce_features(monkeypatch, **LEAST)
    assert "OpAtomicCompareExchange" in checked(scatter(t), target=target).emit("spirv")


@pytest.mark.parametrize("bits", [8, 16])
def test_one_of_several_overwrites_wins_whole(target, monkeypatch, bits):
    text = f"last_u{bits} {{ a = u{bits}[] parameter(0) ROOT b = u{bits}[] parameter(1) }}\n" + scatter(
        f"u{bits}", "last"
    )
    updates = (1 << np.arange(270).reshape(90, 3) % 8).astype(f"uint{bits}")
    assert "OpAtomic" not in Compilation(fw.parse(text), Options("vulkan"), BASELINE).emit("spirv")
    reduce_features(monkeypatch, **LEAST)
    got = fw.compile(text, target=target)(np.zeros_like(updates[:7]), np.zeros((90, 1), np.int32), updates)
    assert np.isin(got[0], updates).all()


def test_f32_functions_need_no_wide_type(target, monkeypatch):
    reduce_features(monkeypatch, **LEAST)
    x, y = np.float32([1e30, -3e9, 0.5, 7]), np.float32([3, 7, 0.25, -2])
    checked(elementwise("f32[4]", "sine(x)", "remainder(x, y)"), x, y, target=target, tolerance=1e-6, max_unroll=1)


@pytest.mark.parametrize("shuffle_threads", [1, 4])
@pytest.mark.parametrize(("shape", "dimensions"), [("s32[37,1000]", "1"), ("s8[2011,5]", "0"), ("f32[70001]", "0")])
def test_reductions_in_small_subgroups_and_workgroups(target, monkeypatch, shuffle_threads, shape, dimensions):
    reduce_features(monkeypatch, **{**LEAST, "shuffle_threads": shuffle_threads})
    spirv = checked(reduction(shape, dimensions, "add"), target=target).emit("spirv")
    assert shuffle_threads > 1 or "Shuffle" not in spirv


def test_workgroups_that_are_too_many_for_one_row(target, monkeypatch):
    reduce_features(monkeypatch, group_counts=(7, 65535, 65535))
    checked(elementwise("s32[12345]", "add(x, y)"), target=target)


def test_arrays_too_large_for_32_bit_indices(target, monkeypatch):
    for module in ("indices", "memory"):
        monkeypatch.setattr(f"fusewright.backends.vulkan.spirv.{module}.WORD_RANGE", 50)
    text = "x = s16[36,70] parameter(0)\np = pad(x, s16[] constant(5)), padding=1_2x-3_1_1\nt = negate(x)\n"
    text += "s = reduce(x, s16[] constant(0)), dimensions={1}, to_apply=sub_s16\nr = tuple(p, t, s)"
    assert "OpIAdd %ulong" in checked(program(text), target=target, cache=False).emit("spirv")


def test_the_driver_gets_kernels_with_the_same_code_once(target):
    text = program("x = f32[5000] parameter(0)\nr = sort(x), dimensions={0}, to_apply=lt_f32")
    checked(text, target=target)
    compilation = Compilation(fw.parse(text), Options(target="vulkan"), BASELINE)
    modules = compilation.kernels.modules
    assert 1 < len(compilation.code()) == len(set(modules.values())) < len(modules)


def test_more_arguments_than_push_constants_hold(target):
    lines = "".join(f"x{n} = f32[9] parameter({n})\ns{n + 1} = add(s{n}, x{n})\n" for n in range(1, 40))
    assert kernel_count(checked(program(f"s1 = f32[9] parameter(0)\n{lines}"), target=target)) == 1


def differences(target, dims, axes):
    """A reduction that has to go in order. The interpreter's is a tree, so this is judged by NumPy."""
    x = np.random.default_rng(0).integers(-9, 9, dims, np.int32)
    executable = fw.compile(reduction(f"s32{list(dims)}", ",".join(map(str, axes)), "sub"), target=target)
    for _ in range(2):
        np.testing.assert_array_equal(executable(x), 1 - x.sum(axes))
    return executable


@pytest.mark.parametrize(("dims", "axes"), [((70000,), (0,)), ((11, 70000), (1,)), ((300, 300, 2), (0, 1))])
def test_a_reduction_in_order_outlasts_lavapipes_loops(target, dims, axes):
    differences(target, dims, axes)


def test_short_loops_that_are_long_together(target):
    text = "x = s32[40000] parameter(0)\na = reduce(x, s32[] constant(0)), dimensions={0}, to_apply=sub_s32\n"
    text += "b = reduce(multiply(x, x), a), dimensions={0}, to_apply=sub_s32"
    x = np.arange(40000, dtype=np.int32) % 11
    assert fw.compile(program(text), target=target)(x) == -x.sum() - (x * x).sum()


def test_updates_whose_combiner_loops_pause_between_them(target):
    combiner = "fmod_f32 { a = f32[] parameter(0) b = f32[] parameter(1) r = remainder(a, b) }\n"
    rows = np.arange(90, dtype=np.int32)[:, None] % 7
    args = np.full((7, 3), 1e30, np.float32), rows, np.full((90, 3), 7, np.float32)
    checked(combiner + scatter("f32", "fmod"), *args, target=target)


def test_a_loop_of_many_trips_around_a_long_one(target):
    body = "x = get-tuple-element(s), index=1\nz = s32[700] iota(), iota_dimension=0\n"
    body += "r = tuple(next, add(multiply(x, x), z))"
    entry = "x = s32[700] parameter(0)\nr = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    checked(program(entry, counted_loop("s32[700]", 300, body)), target=target)


def test_idle_lanes_take_trips_too(target, monkeypatch):
    reduce_features(monkeypatch, push_constant_bytes=8)  # through a table, they read zeros, and start afresh
    body = """
        x = get-tuple-element(s), index=1
        g = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
        y = dot(x, g), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        r = tuple(next, add(x, y))"""
    entry = "x = s32[17,32] parameter(0)\nr = while(tuple(s32[] constant(0), x)), condition=test, body=body"
    checked(program(entry, counted_loop("s32[17,32]", 3, body)), target=target)


@pytest.mark.parametrize(("length", "pauses"), [(900, False), (1100, True)])
def test_only_a_kernel_that_could_run_too_long_pauses(target, monkeypatch, length, pauses):
    reduce_features(monkeypatch, loop_trips=1000)
    assert ("unfinished" in steps(differences(target, (3, length), (1,)))) == pauses


def test_a_sort_pauses_inside_its_loops_and_branches(target, monkeypatch):
    reduce_features(monkeypatch, loop_trips=15)
    text = program("x = s32[3,50] parameter(0)\nr = sort(x), dimensions={1}, to_apply=lt_s32")
    assert "unfinished" in steps(checked(text, target=target))


@pytest.fixture
def scattered_subgroups(monkeypatch):
    """As a driver may have it: no subgroup is a run of invocations, and the subgroups come in another order."""
    real = kernels._built_in

    def built_in(code, name, count):
        values, word = real(code, name, count), code.type(U32)
        if name == "LocalInvocationId":  # bits 0 and 4 change places
            (number, *_), one = values, code.word(1)
            differ = code.pure(
                "OpBitwiseXor", word, number, code.pure("OpShiftRightLogical", word, number, code.word(4))
            )
            both = code.pure("OpIMul", word, code.pure("OpBitwiseAnd", word, differ, one), code.word(17))
            values[0] = code.pure("OpBitwiseXor", word, number, both)
        if name == "SubgroupId":
            last = code.pure("OpISub", word, real(code, "NumSubgroups", 1)[0], code.word(1))
            values[0] = code.pure("OpISub", word, last, values[0])
        return values

    monkeypatch.setattr(kernels, "_built_in", built_in)


@pytest.mark.parametrize(("shape", "dimensions"), [("s32[64,1024]", "1"), ("s32[2048,2]", "0"), ("s64[4096]", "0")])
def test_a_subgroup_may_be_any_threads_of_its_workgroup(target, scattered_subgroups, shape, dimensions):
    assert "Shuffle" in checked(reduction(shape, dimensions, "add"), target=target, cache=False).emit("spirv")


def test_scattered_subgroups_spoil_a_kernel_that_goes_by_invocations(target, scattered_subgroups, monkeypatch):
    if physical_device(0).features.shuffle_threads > 16:
        pytest.skip("this GPU's subgroups hold both of the bits that change places")
    monkeypatch.setattr(kernels, "_needs_subgroups", lambda kernel: False)
    with pytest.raises(AssertionError, match="Mismatched elements"):
        checked(reduction("s32[64,1024]", "1", "add"), target=target, cache=False)


@pytest.mark.parametrize("size", [4, 32, 128])
@pytest.mark.parametrize(("shape", "dimensions"), [("f32[3,200]", "1"), ("f32[300,3]", "0"), ("f32[9,70,5]", "1")])
def test_a_kernel_that_shuffles_has_whole_subgroups_and_asks_for_full_ones(size, shape, dimensions):
    module = fw.parse(reduction(shape, dimensions, "add"))
    made = Compilation(module, Options(target="vulkan"), replace(BASELINE, shuffle_threads=size)).kernels
    threads = {launch.kernel: launch.threads for launch in made.entries.values()}
    for shader in made.shaders.values():
        assert shader.needs_full_subgroups == ("Shuffle" in disassemble(read(shader.spirv)))
        assert not shader.needs_full_subgroups or threads[shader.name] % size == 0


@pytest.mark.parametrize("in_shared", [False, True])
def test_wide_elements_meet_in_shared_memory_only_if_the_device_allows(target, monkeypatch, in_shared):
    if in_shared and not physical_device(0).features.shared_int64_atomics:
        pytest.skip("this real GPU has no 64-bit atomics in shared memory")
    reduce_features(monkeypatch, shared_int64_atomics=in_shared, loop_trips=None)  # so that a team runs the loop
    state = "s64[7], s32[200,1], s64[200]"
    body = """
        x = get-tuple-element(s), index=1
        at = get-tuple-element(s), index=2
        u = get-tuple-element(s), index=3
        zeros = s64[7] broadcast(s64[] constant(0)), dimensions={}
        counts = scatter(zeros, at, u), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=max_s64
        r = tuple(next, xor(x, counts), at, add(u, u))"""
    entry = "x = s64[7] parameter(0)\nat = s32[200,1] parameter(1)\nu = s64[200] parameter(2)\n"
    entry += "r = while(tuple(s32[] constant(0), x, at, u)), condition=test, body=body"
    text = program(entry, counted_loop(state, 20, body))
    scopes = re.findall(r"OpAtomicSMax %ulong \S+ %uint_(\d)", checked(text, target=target).emit("spirv"))
    assert {int(scope) for scope in scopes} == {named("Scope", "Workgroup" if in_shared else "Device")}


def test_temporaries_may_outgrow_the_largest_buffer(target, monkeypatch):
    largest, sizes = 1 << 20, []
    reduce_features(monkeypatch, largest_buffer=largest)
    monkeypatch.setattr(running, "new_arrays", lambda forms: sizes.extend(x.nbytes for x in forms) or new_arrays(forms))
    lines = ["x0 = s32[100000] parameter(0)"]
    lines += [f"x{n + 1} = opt-barrier(add(x{n}, x0))" for n in range(6)]
    total = "add(add(multiply(x1, x2), multiply(x3, x4)), multiply(x5, x6))"
    executable = checked(program("\n".join([*lines, f"r = {total}"])), target=target)
    assert executable.explain().temporary_bytes > largest >= max(sizes)
