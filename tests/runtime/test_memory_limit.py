import pytest
from programs import program

import fusewright as fw
from fusewright.errors import Error
from fusewright.runtime import memory
from fusewright.runtime.memory import cgroup_limits, host_capacity, memory_limit


def test_the_limit_itself_fits():
    host_capacity().check(memory_limit(), "this")
    with pytest.raises(Error, match=r"this needs .*iB of memory, but this machine has"):
        host_capacity().check(memory_limit() + 1, "this")


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_a_donated_argument_counts_once(target, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 6 << 20)
    text = program("x = f32[1048576] parameter(0)\nr = negate(x)")
    fw.compile(text, target=target, donate=[0], cache=False)
    with pytest.raises(Error, match=r"needs 8\.0 MiB of memory, but this machine has 6\.0 MiB"):
        fw.compile(text, target=target, cache=False)


def test_control_groups_of_both_versions_and_their_parents(tmp_path):
    assert cgroup_limits(tmp_path) == []
    for name, text in {
        "proc/self/cgroup": "3:cpu:/a\n2:memory:/hidden\n0::/a/b\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": "4096\n",
        "sys/fs/cgroup/a/b/memory.max": "max\n",
        "sys/fs/cgroup/a/memory.max": "8192\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_limits(tmp_path) == [4096, 8192]
