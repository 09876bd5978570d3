"""What programs share of the process: the memory for temporaries, the threads, and the cores that a quota allows."""

import ctypes
import os
import sys

import numpy as np
import pytest
from runtime.programs import in_background, in_new_process, through_a_temporary

import fusewright as fw
from fusewright.backends.cpu.extensions import Extension
from fusewright.backends.cpu.processors import find_processor
from fusewright.options import MAX_THREADS, Options
from fusewright.runtime import cores
from fusewright.tools.export import cores as exported

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@linux
def test_idle_programs_hold_no_temporaries():
    script = """
        import gc, os, sys, threading
        import numpy as np, fusewright as fw

        def resident():
            gc.collect()
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        executables = [fw.compile(text) for text in sys.argv[2:]]
        x, before = np.ones(int(sys.argv[1]), np.int32), resident() + 4 * int(sys.argv[1])
        threads = [threading.Thread(target=each, args=[x[n:]]) for n, each in enumerate(executables)]
        for n, each in enumerate(executables):
            each(x[n:])
        print((resident() - before) / x.nbytes)
        for act in (threading.Thread.start, threading.Thread.join):
            list(map(act, threads))
        print((resident() - before) / x.nbytes)
        del executables, threads, each
        print((resident() - before) / x.nbytes)
    """
    size = 9 << 20
    texts = [through_a_temporary(size - n) for n in range(5)]
    in_turn, at_once, dropped = map(float, in_new_process(script, size, *texts).split())
    assert 0.5 < in_turn < 1.5 and at_once < 1.5 and dropped < 0.5


def test_calls_from_callbacks_and_from_other_threads_have_their_own_temporaries():
    def with_callback(size):
        later = f"""one = s32[] custom-call(sums), custom_call_target="inner"
            flipped = reverse(multiply(sums, s32[{size}] broadcast(one)))"""
        return through_a_temporary(size).replace("flipped = reverse(sums)", later)

    sizes = 1000, 1001, 3000
    plain = {size: fw.compile(through_a_temporary(size)) for size in sizes}
    fw.register_custom_call("inner", lambda sums: (plain[sums.size](sums), np.int32(1))[1])
    nested = {size: fw.compile(with_callback(size)) for size in sizes}

    def work(seed):
        for size in sizes * 50:
            x = np.full(size, seed, np.int32)
            assert (nested[size](x)[4:-4] == 81 * seed**2).all()

    for each in [in_background(work, seed) for seed in range(1, 9)]:
        each.result(timeout=120)


def test_threads_that_borrow_temporaries_at_once_never_get_the_same():
    """This bites on free-threaded Python, where nothing else keeps the calls apart."""
    programs = {size: fw.compile(through_a_temporary(size)) for size in (100, 5000)}

    def work(seed):
        for size in [*programs] * 2000:
            assert programs[size](np.full(size, seed, np.int32))[50] == 81 * seed**2

    for each in [in_background(work, seed) for seed in range(1, 7)]:
        each.result(timeout=120)


@linux
def test_only_the_workers_that_a_job_has_tasks_and_cores_for_are_woken():
    script = """
        import os, threading, time
        from ctypes import CFUNCTYPE
        from fusewright.backends.cpu import extensions, layout, pool, processors
        from fusewright.options import Options

        functions = [pool.share, pool.allow_cores]
        pause = pool.pause_for(processors.find_processor(Options()).isa)
        library = extensions.Extension(functions, None, [pause]).load()
        share, allow_cores = (CFUNCTYPE(None, *each.params)(library.address(each.name)) for each in functions)
        tasks = lambda: set(os.listdir("/proc/self/task"))
        others = tasks()

        def sleeps():
            "For each worker, how often it has gone to sleep, once all have."
            while True:
                time.sleep(0.02)
                texts = {n: open(f"/proc/self/task/{n}/status").read() for n in tasks() - others}
                if all("S (sleeping)" in text for text in texts.values()):
                    return {n: text.split("voluntary")[1] for n, text in texts.items()}

        def woken(threads, together):
            before, barrier = sleeps(), threading.Barrier(together, timeout=60)
            share(layout.Work(lambda _, thread: barrier.wait()), None, threads)
            return sum(before.get(worker) != count for worker, count in sleeps().items())

        allow_cores(2)
        woken(12, 2)
        print(woken(12, 2))
        allow_cores(64)
        print(woken(12, 12), woken(5, 5), woken(2, 2))
    """
    assert in_new_process(script).split() == ["1", "11", "4", "1"]


V1, V2 = "sys/fs/cgroup/cpu", "sys/fs/cgroup"


def version1(group, quota):
    return {f"{V1}{group}/cpu.cfs_quota_us": quota, f"{V1}{group}/cpu.cfs_period_us": 100_000}


@linux
@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        (None, {}, MAX_THREADS),
        ("0::/", {f"{V2}/cpu.max": "max 100000"}, MAX_THREADS),
        ("0::/", {f"{V2}/cpu.max": "5000 100000"}, 1),
        ("0::/a/b:c", {f"{V2}/a/b:c/cpu.max": "800000 100000", f"{V2}/a/cpu.max": "125000 50000"}, 3),
        ("0::/a/b", {f"{V2}/a/b/cpu.max": "200000 100000", f"{V2}/a/cpu.max": "max 100000"}, 2),
        ("3:cpuset:/x\n2:cpu,cpuacct:/a/b", version1("/a/b", -1) | version1("/a", 400_000) | version1("/x", 1000), 4),
        ("2:cpuacct,cpu:/hidden/from/a/container\n0::/", version1("", 600_000), 6),
        ("1:cpu:/", version1("", -1), MAX_THREADS),
    ],
)
def test_quotas_as_python_and_exported_code_read_them(tmp_path, native_quota, memberships, files, expected):
    for name, text in (files | ({"proc/self/cgroup": memberships} if memberships else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores.cpu_quota(tmp_path) == native_quota(os.fsencode(tmp_path)) == expected


@pytest.fixture(scope="module")
def native_quota():
    address = Extension([exported.cpu_quota], None).load().address(exported.cpu_quota.name)
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)(address)


def test_a_quota_sizes_the_default_pool(monkeypatch):
    monkeypatch.setattr(cores, "allowed_cores", lambda: set(range(64)))
    monkeypatch.setattr(cores, "cpu_quota", lambda root: 3)
    assert find_processor(Options()).target.threads == 3
