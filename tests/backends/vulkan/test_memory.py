import itertools

import numpy as np
import pytest

import fusewright as fw
from fusewright.backends.gpu.interface import free_dropped
from fusewright.backends.vulkan import api, memory
from fusewright.backends.vulkan.driver import open_gpu

MIB = 1 << 20


@pytest.fixture
def pool(target):
    pool = memory.Pool(open_gpu(0).queue, "a pool", True, lambda: None)
    yield pool
    pool._free.clear()
    for each in pool.allocations:
        pool._free[each.chunk_bytes] += range(
            each.address, each.address + each.chunks * each.chunk_bytes, each.chunk_bytes
        )
    pool._trim()
    assert not pool.allocations


def held(pool):
    return sum(allocation.chunk_bytes * allocation.chunks for allocation in pool.allocations)


def test_many_chunks_take_few_allocations_and_little_more_than_their_size(pool):
    sizes = [16, 300, 1000, 5000] * 3000
    chunks = sorted((pool.allocate(size), size) for size in sizes)
    assert all(start % 16 == 0 and start + size <= after for (start, size), (after, _) in itertools.pairwise(chunks))
    assert len(pool.allocations) < 40 and held(pool) < 2 * sum(sizes)


def test_addresses_do_not_depend_on_the_order_of_freeing(pool):
    first = sorted(pool.allocate(100) for _ in range(5))
    for n in (3, 0, 4, 1, 2):
        pool.free(first[n])
    assert [pool.allocate(100) for _ in range(5)] == first


def test_idle_memory_goes_back_unless_it_is_wanted_again_and_again(pool, monkeypatch):
    pool._idle_limit, kept = MIB, pool.allocate(100)
    for size in range(2, 9):
        pool.free(pool.allocate(size * MIB))
    assert held(pool) < 9 * MIB and pool.locate(kept)[1] == 0
    for n in range(8):
        if n == 4:
            monkeypatch.setattr(pool, "_add_allocation", None)
        pool.free(pool.allocate((10 + n % 2 * 2) * MIB))


def test_when_memory_runs_out_idle_allocations_go_and_then_it_is_an_error(client, monkeypatch):
    gpu = open_gpu(0)
    free_dropped()
    gpu.memory._trim()
    allocate, limit = gpu.queue.api.AllocateMemory, held(gpu.memory) + 10 * MIB

    def scarce(device, info, *rest):
        is_full = info._obj._kept["pNext"].flags and held(gpu.memory) + info._obj.allocationSize > limit
        return api.checked("AllocateMemory", -2) if is_full else allocate(device, info, *rest)

    monkeypatch.setattr(gpu.queue.api, "AllocateMemory", scarce)
    for size in (6, 7, 6, 8):
        values = np.full(size * MIB, size, np.uint8)
        assert np.array_equal(client.put(values), values)
    kept = client.put(values)
    with pytest.raises(fw.Error, match="vulkan:0 is out of memory for 8,388,608 bytes"):
        kept.copy()
    assert np.array_equal(kept, values)


def test_more_than_the_device_has(pool):
    with pytest.raises(fw.Error, match="cannot hold 1,125,899,906,842,624 bytes in one piece"):
        pool.allocate(1 << 50)


GIB = 1 << 30
DISCRETE = [(0, 96 * GIB), (7, GIB // 4), (1, 80 * GIB), (6, 96 * GIB), (14, 96 * GIB)]
WHOLLY_MAPPABLE = [(7, 16 * GIB), (0xC1, 16 * GIB), (1, 16 * GIB), (0xCE, 32 * GIB), (6, 32 * GIB), (14, 32 * GIB)]
INTEGRATED = [(0x21, 8 * GIB), (1, 8 * GIB), (11, 8 * GIB), (7, 8 * GIB)]


@pytest.mark.parametrize(
    ("types", "allowed", "on_device", "on_host"),
    [(DISCRETE, -1, 2, 4), (DISCRETE, 0b1011, 1, 3), (WHOLLY_MAPPABLE, -1, 2, 5), (INTEGRATED, -1, 1, 3)],
)
def test_the_type_of_memory(types, allowed, on_device, on_host):
    assert [memory.best_type(types, allowed, where) for where in (True, False)] == [on_device, on_host]
