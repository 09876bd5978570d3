import _thread
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import counted_loop, program
from runtime.programs import SCALE, through_a_temporary

import fusewright as fw
from fusewright.backends.gpu import arrays

X = np.float32([1, 2, 3, 4])
FLIP_AND_ADD = "a = f32[4] parameter(0)\nb = f32[4] parameter(1)\nf = reverse(b), dimensions={0}\nROOT r = add(a, f)"


def test_results_are_where_the_arguments_are(client):
    square = client.compile(SCALE)
    assert type(square(X)) is np.ndarray
    on_device = square(square(client.put(X)))
    assert (type(on_device), on_device.dtype, on_device.shape) == (arrays.DeviceArray, np.float32, (4,))
    np.testing.assert_array_equal(on_device.block_until_ready(), X**4)
    np.testing.assert_array_equal(fw.compile(SCALE)(on_device), X**8)


def test_tuples_of_device_arrays_mix_with_host_values(client):
    text = "t = (f32[4], s8[0]) parameter(0)\ns = f32[] parameter(1)\nx = get-tuple-element(t), index=0\n"
    text += "b = f32[4] broadcast(s), dimensions={}\nROOT r = tuple(multiply(x, b), t)"
    scaled, (same, empty) = client.compile(text)(client.put((X.astype(">f4")[::-1], np.int8([]))), 2.0)
    assert [np.asarray(x).tolist() for x in (scaled, same, empty)] == [[8, 6, 4, 2], [4, 3, 2, 1], []]


def test_a_device_array_of_the_wrong_type_is_refused(client):
    with pytest.raises(fw.Error, match=r"parameter 0 \('x'\) must be f32\[4\], but got s32\[4\]"):
        client.compile(SCALE)(client.put(np.zeros(4, np.int32)))


def test_donation(client):
    step = client.compile(FLIP_AND_ADD, donate=0)
    given = client.put(X)
    result = step(given, X)
    assert result.address == given.address
    np.testing.assert_array_equal(step(result, result), [10] * 4)
    np.testing.assert_array_equal(result, [5] * 4)


def test_a_custom_call_runs_on_the_host_and_a_branch_is_taken_there(client, monkeypatch):
    monkeypatch.setattr("fusewright.runtime.custom_calls._REGISTERED", {})
    fw.register_custom_call("double", lambda x: 2 * x)
    text = """
        call { x = f32[4] parameter(0) r = f32[4] custom-call(x), custom_call_target="double" }
        flip { x = f32[4] parameter(0) r = reverse(x), dimensions={0} }
        ENTRY main {
          n = s32[] parameter(0)
          x = f32[4] parameter(1)
          r = f32[4] conditional(n, x, x), branch_computations={call, flip}
        }"""
    executable = client.compile(text)
    assert [executable(n, X).tolist() for n in (1, -1, 2)] == [[4, 3, 2, 1]] * 3
    assert executable(0, X).tolist() == [2, 4, 6, 8]


def test_threads_share_an_executable(client):
    text = "x = f32[70001] parameter(0)\nr = reduce(x, f32[] constant(0)), dimensions={0}, to_apply=add_f32"
    executable = client.compile(program(text))
    with ThreadPoolExecutor(8) as pool:
        sums = list(pool.map(lambda n: executable(np.full(70001, n, np.float32)), range(8)))
    assert sums == [70001 * n for n in range(8)]


def test_ctrl_c_ends_an_endless_loop(client):
    loop = counted_loop("s32[]", 3, "d = get-tuple-element(s), index=1\nr = tuple(add(i, d), d)")
    entry = "d = s32[] parameter(0)\nr = while(tuple(s32[] constant(0), d)), condition=test, body=body"
    executable = client.compile(program(entry, loop))
    assert executable(1)[0] == 3
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, _thread.interrupt_main).start()
        executable(0)
    assert executable(2)[0] == 4


def test_code_from_the_cache_runs(client):
    text = (
        "a = f32[4,4] parameter(0)\nd = dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}\nROOT r = abs(d)"
    )
    x = np.outer(X, -X[::-1])
    client.compile(text)
    again = client.compile(text)
    assert again.was_cached and not client.compile(text, tf32=True).was_cached
    np.testing.assert_array_equal(again(x), abs(x @ x))


def test_a_device_that_is_not_there(target):
    with pytest.raises(fw.Error, match="there is no device 99"):
        fw.compile(SCALE, target=target, device=99)(X)
    with pytest.raises(fw.Error, match="there is no device 99"):
        fw.Client(target, device=99).put(X)


def test_an_idle_executable_holds_no_temporaries(client, monkeypatch):
    x, held = np.ones(3001, np.int32), {}
    gpu = client.put(X).form.gpu
    shelf = gpu.shelf

    def noting(size):
        def take():
            held[address := gpu.allocate(size)] = size
            return address

        return take, lambda address: (held.pop(address), shelf(size).give_back(address))

    monkeypatch.setattr(gpu, "shelf", noting)
    monkeypatch.setattr(arrays, "_FORMS", {})
    executable = client.compile(through_a_temporary(len(x)))
    result = executable(client.put(x))
    assert list(held.values()) == [x.nbytes + 12] and executable.explain().temporary_bytes >= x.nbytes
    del result
    assert not held


def test_a_donated_array_becomes_a_result_of_another_shape_and_keeps_its_memory(client):
    fold = client.compile("x = f32[4] parameter(0)\nROOT r = f32[2,2] reshape(negate(x))", donate=0)
    results = [fold(client.put(X + n)) for n in range(3)]
    assert all(result.base for result in results)
    assert [np.asarray(result).tolist() for result in results] == [(-X - n).reshape(2, 2).tolist() for n in range(3)]


def test_a_copy_has_memory_of_its_own(client):
    x = client.put(X)
    copies = [x.copy(), copy.copy(x), copy.deepcopy(x)]
    assert len({each.address for each in [x, *copies]}) == 4
    assert [np.asarray(each).tolist() for each in copies] == [X.tolist()] * 3


def test_a_program_with_no_arguments_gives_its_result_to_the_host(client):
    counting = client.compile("ROOT r = s32[3] iota(), iota_dimension=0")
    assert [counting().tolist() for _ in range(2)] == [[0, 1, 2]] * 2
