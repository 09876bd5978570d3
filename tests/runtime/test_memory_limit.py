import pytest

from fusewright.errors import Error
from fusewright.runtime.memory import cgroup_limits, check_fits, memory_limit


def test_the_limit_itself_fits():
    check_fits(memory_limit(), "this")
    with pytest.raises(Error, match=r"this needs .*iB of memory, but this machine has"):
        check_fits(memory_limit() + 1, "this")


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
