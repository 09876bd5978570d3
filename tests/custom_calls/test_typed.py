"""Handlers of XLA's typed FFI, built with jaxlib's own headers."""

import ctypes
import gc
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fusewright as fw
from fusewright.backends.cpu.ffi import abi
from fusewright.runtime import custom_calls

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
on_each_target = pytest.mark.parametrize("target", ["cpu", "interpreter", "cuda-sim"])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("handlers") / "handlers.so"
    source = Path(__file__).with_name("handlers.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", f"-I{jax.ffi.include_dir()}"]
    subprocess.run(["c++", *flags, source, "-o", built], check=True)
    library = ctypes.CDLL(str(built))
    jax.devices()  # XLA takes a handler with state only once it has started
    fw.jit(abs)  # and from now on we hear of it too
    library.counter_id.restype = library.counter_info.restype = ctypes.c_void_p
    counter = {"type_id": library.counter_id(), "type_info": library.counter_info()}
    jax.ffi.register_ffi_type("counter", {name: jax.ffi.pycapsule(address) for name, address in counter.items()})
    stages = {"instantiate": library.new_counter, "execute": library.count}
    jax.ffi.register_ffi_target("count", {stage: jax.ffi.pycapsule(handler) for stage, handler in stages.items()})
    for name in ("numbered", "bump", "attributes", "reverse", "squares", "which_run", "on_a_stream"):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]))
    return library


@pytest.fixture(autouse=True)
def _only_the_library_is_registered(library, monkeypatch):
    monkeypatch.setattr(custom_calls, "_REGISTERED", {})


def ints(*dims):
    return jax.ShapeDtypeStruct(dims, np.int32)


def numbered(x, scale=2, name="numbered", **settings):
    return jax.ffi.ffi_call(name, (jax.typeof(x), ints(x.ndim)), **settings)(x, scale=np.float32(scale))


def like_xla(function, *args, **options):
    wanted = jax.tree.map(np.asarray, jax.jit(function)(*args))
    np.testing.assert_equal(fw.jit(function, **options)(*args), wanted)
    return wanted


@on_each_target
@pytest.mark.parametrize("layouts", [None, ((2, 0, 1), (0, 1, 2)), ((0, 1, 2), (1, 2, 0))])
def test_buffers_lie_as_the_call_declares(target, layouts):
    settings = {"input_layouts": [layouts[0]], "output_layouts": [layouts[1], (0,)]} if layouts else {}
    values, sizes = like_xla(lambda x: numbered(x + 1, **settings), X, target=target)
    assert sizes.tolist() == [2, 3, 4] and np.array_equal(values, 3 * X + 2) == (layouts is None)


@on_each_target
@pytest.mark.parametrize(
    "use",
    [
        lambda bump, x: bump(x, -x),
        lambda bump, x: (bump(y := x + 1, x), y),
        lambda bump, x: jax.lax.fori_loop(0, 40, lambda _, y: bump(y, x), x),
    ],
)
def test_a_result_updates_its_operand_and_nothing_else(target, use):
    x = np.float32([5, 6, 7])
    like_xla(lambda x: use(jax.ffi.ffi_call("bump", jax.typeof(x), input_output_aliases={0: 0}), x), x, target=target)
    assert x.tolist() == [5, 6, 7]


def test_an_update_copies_only_an_operand_that_is_still_needed():
    def bumped(x, by):
        y = x + 1
        return jax.ffi.ffi_call("bump", jax.typeof(x), input_output_aliases={0: 0})(y, by(x, y))

    for by, first, copies in ((lambda x, y: x, 2, 0), (lambda x, y: y, 3, 1)):
        executable = fw.compile(jax.jit(lambda x, by=by: bumped(x, by)).lower(X).as_text(dialect="hlo"))
        assert (executable(X).flat[0], len(executable.explain().copies)) == (first, copies)


def test_attributes_keep_their_types():
    given = {"Small": np.int8(-3), "large": np.uint64(7 << 60), "flag": True, "inner": {"half": 0.5}, "text": "a\0é"}
    given |= {"many": np.arange(300.0), "none": np.int32([]), "odd": np.float32([np.inf, 1])}
    call = jax.ffi.ffi_call("attributes", jax.ShapeDtypeStruct([10], np.float32))
    assert like_xla(lambda: call(**given)).tolist() == [-3, 7, 1, 0.5, 4, 0xA9, 300, 299, 0, np.inf]


@on_each_target
def test_a_handlers_error_stops_the_run(target):
    with pytest.raises(fw.Error, match="to numbered failed: INVALID_ARGUMENT: the scale is negative"):
        fw.jit(lambda x: numbered(x, -1), target=target)(X)
    with pytest.raises(fw.Error, match="Wrong buffer dtype: expected F32 but got S32"):
        fw.jit(numbered, target=target)(np.int32([1]))


def test_what_a_handler_cannot_have_is_named():
    with pytest.raises(fw.Error, match="the host, which has no stream"):
        fw.jit(jax.ffi.ffi_call("on_a_stream", ints()))()
    with pytest.raises(fw.Error, match="would give its handler s4"):
        fw.jit(lambda x: numbered(x.astype("int4")))(X)


def test_scratch_memory():
    assert np.array_equal(fw.jit(jax.ffi.ffi_call("reverse", jax.typeof(X)))(X), np.flip(X))


@pytest.mark.parametrize("threads", [1, 3])
def test_tasks_run_side_by_side_and_their_future_is_awaited(threads):
    squares = fw.jit(jax.ffi.ffi_call("squares", (jax.typeof(X), ints())), threads=threads)
    for _ in range(5):
        np.testing.assert_equal(tuple(squares(X)), (X * X, threads))
    with pytest.raises(fw.Error, match="a task failed"):
        squares(X - 1)


@on_each_target
def test_state_is_made_for_each_call_and_lasts_as_long_as_the_executable(library, target):
    def compiled(*firsts):
        count = jax.ffi.ffi_call("count", ints(), has_side_effect=True)
        return fw.compile(jax.jit(lambda: [count(first=np.int32(n)) for n in firsts]).lower().as_text(), target=target)

    live, executable = ctypes.c_int.in_dll(library, "live_counters"), compiled(10, 20)
    assert [executable(), executable(), live.value] == [(10, 20), (11, 21), 2]
    del executable
    gc.collect()
    assert live.value == 0
    with pytest.raises(fw.Error, match="cannot count from there"):
        compiled(-1)


def test_the_calls_of_one_run_share_an_id():
    which = jax.ffi.ffi_call("which_run", ints(2), has_side_effect=True)
    twice = fw.jit(lambda: (which(), which()))
    (first, second), (third, _) = twice(), twice()
    assert first[0] == second[0] != third[0] and first[1] == 0


def test_a_loop_of_calls_makes_no_trip_to_python_and_threads_may_share_it():
    loop = jax.jit(lambda x: jax.lax.fori_loop(0, 1000, lambda _, x: numbered(x, 1)[0], x))
    executable, entered = fw.compile(loop.lower(X).as_text()), []
    sys.setprofile(lambda frame, event, _: entered.append(event == "call"))
    executable(X)
    sys.setprofile(None)
    assert sum(entered) < 5
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(executable, [X + n for n in range(8)])), [1001 * X + n for n in range(8)])


def mine(x):
    return numbered(x, name="mine")[0]


@pytest.mark.parametrize(
    ("given", "typed"),
    [
        (jax.ffi.pycapsule, None),
        (lambda handler: {"execute": handler}, None),
        (lambda handler: ctypes.cast(handler, abi.Handler), None),
        (lambda handler: handler, True),
    ],
)
def test_a_handler_may_be_registered_with_us(library, given, typed):
    fw.register_custom_call("mine", given(library["numbered"]), typed=typed)
    assert np.array_equal(fw.jit(lambda x: mine(x))(X), 3 * X)


def test_a_c_function_that_might_be_of_either_interface_is_refused_only_by_a_typed_call(library):
    text = 'x = f32[] parameter(0)\nr = f32[] custom-call(x), custom_call_target="mine"'
    typed_text = f"{text}, api_version=API_VERSION_TYPED_FFI"
    fw.register_custom_call("mine", library["twice"])
    assert fw.compile(text)(3.0) == 6
    with pytest.raises(fw.Error, match="typed=True if it is, or typed=False"):
        fw.compile(typed_text)
    declared = ctypes.cast(library["twice"], ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p))
    for function, typed in ((library["twice"], False), (declared, None)):
        fw.register_custom_call("mine", function, typed=typed)
        assert fw.compile(typed_text)(3.0) == 6


def test_cached_code_for_one_interface_never_serves_the_other(library):
    layouts = {"input_layouts": [(2, 1, 0)], "output_layouts": [(0, 1, 2), (0,)]}
    text = jax.jit(lambda x: numbered(x, 1, "mine", **layouts)[0]).lower(X).as_text()
    for _ in range(2):
        fw.register_custom_call("mine", lambda x, scale: (x, np.int32(x.shape)))
        assert np.array_equal(fw.compile(text)(X), X)
        fw.register_custom_call("mine", library["numbered"], typed=True)
        assert np.array_equal(fw.compile(text)(X), X.T.reshape(X.shape) + X)
    assert fw.compile(text).was_cached


@pytest.mark.parametrize(
    ("aliases", "cause"),
    [
        ("{{}: (1, {})}", r"aliases the result f32\[2\] to the operand f32\[3\]"),
        ("{{}: (2, {})}", "aliases element 2"),
        ("{first}", "cannot be read"),
    ],
)
def test_an_alias_that_cannot_hold_is_refused(aliases, cause):
    call = f'custom-call(f32[2] x, f32[3] y), custom_call_target="bump", output_to_operand_aliasing={aliases}'
    with pytest.raises(fw.Error, match=f":1:12: .*{cause}"):
        fw.compile(f"r = f32[2] {call}")


def test_a_handler_that_is_too_old_is_refused():
    fw.register_custom_call("mine", abi.Handler(lambda frame: None))
    with pytest.raises(fw.Error, match=r"was built for version 0\.0"):
        fw.jit(lambda x: mine(x))(X)


def test_the_structures_are_those_of_jaxlibs_header():
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text()
    older = {
        "InternalExtension": "Extension_Base",
        "GetDetails": "GetMessage",
        "InvokeContext_Get": "ExecutionContext_Get",
    }

    def in_c(name):
        for new, old in older.items():
            name = name if new in header else name.replace(new, old)
        return f"XLA_FFI_{name}"

    claims = [f"XLA_FFI_CallFrame_STRUCT_SIZE == {abi.CALL_FRAME_SIZE}", f"XLA_FFI_API_MAJOR == {abi.VERSION[0]}"]
    claims += [f"XLA_FFI_DataType_{name.upper()} == {number}" for name, number in abi.DATA_TYPES.items()]
    claims += [f"XLA_FFI_Error_Code_{name} == {number}" for number, name in enumerate(abi.ERROR_CODES)]
    claims += [f"XLA_FFI_AttrType_{name} == {vars(abi)[name]}" for name in ("ARRAY", "DICTIONARY", "SCALAR", "STRING")]
    claims += [f"XLA_FFI_ExecutionStage_{name} == {vars(abi)[name]}" for name in ("INSTANTIATE", "EXECUTE")]
    for name, structure in vars(abi).items():
        if body := re.search(rf"struct {in_c(name)} \{{(.*?)\n\}}", header, re.DOTALL):
            for field, _ in structure._fields_:
                spelt, place = in_c(field) if field in abi.FUNCTIONS else field, getattr(structure, field)
                if re.search(rf"\b{spelt}\b", body[1]):
                    claims.append(f"offsetof({in_c(name)}, {spelt}) == {place.offset}")
                    claims.append(f"sizeof((({in_c(name)}*)0)->{spelt}) == {place.size}")
            claims.append(f"sizeof({in_c(name)}) <= {ctypes.sizeof(structure)}")
    source = header + "".join(f'\nstatic_assert({claim}, "{claim}");' for claim in [*claims, "1 == 2"])
    command = ["c++", "-fsyntax-only", "-fpermissive", "-w", "-x", "c++", "-"]
    errors = subprocess.run(command, input=source, capture_output=True, text=True).stderr
    assert len(claims) > 300 and re.findall(r"error: .*?: (.*)", errors) == ["1 == 2"]
