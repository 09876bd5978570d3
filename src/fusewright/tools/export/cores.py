"""How many cores an exported program may keep busy: what `runtime.cores` finds, but where there is no Python."""

from __future__ import annotations

from ctypes import POINTER, c_char, c_char_p, c_int, c_int64, c_size_t, c_uint8, c_void_p

from fusewright.backends.llvm.builder import (
    External,
    Operand,
    Value,
    again,
    each,
    function,
    leave,
    local,
    loop,
    minimum,
    otherwise,
    ret,
    unless,
    variable,
    when,
)
from fusewright.options import MAX_THREADS

_PATH_BYTES = 1024  # of the stack, for each path; a group with a longer one is not found
_MASK_BYTES = 1024

_sched_getaffinity = External("sched_getaffinity", c_int, c_int, c_size_t, c_void_p)
_fopen = External("fopen", c_void_p, c_char_p, c_char_p)
_fclose = External("fclose", c_int, c_void_p)
_fgets = External("fgets", c_char_p, c_char_p, c_int, c_void_p)
_fscanf = External("fscanf", c_int, c_void_p, c_char_p, ...)
_snprintf = External("snprintf", c_int, c_char_p, c_size_t, c_char_p, ...)
_strsep = External("strsep", POINTER(c_char), c_void_p, c_char_p)
_strrchr = External("strrchr", POINTER(c_char), c_char_p, c_int)
_strstr = External("strstr", c_char_p, c_char_p, c_char_p)


def usable_cores() -> Value:
    mask, count = local(c_uint8 * _MASK_BYTES), variable(c_int64, MAX_THREADS)
    with unless(_sched_getaffinity(0, _MASK_BYTES, mask)):
        count.value = 0
        with each(8 * _MASK_BYTES) as core:
            count.value += mask[core >> 3] >> (core & 7) & 1
    return minimum(count.value, cpu_quota(b""))


def _formatted(pattern: bytes, *parts: Operand) -> Value:
    _snprintf(text := local(c_char * _PATH_BYTES), _PATH_BYTES, pattern, *parts)
    return text


@function(None, c_char_p, c_char_p, POINTER(c_int64))
def _read_numbers(folder: Value, name: Value, numbers: Value) -> None:
    """Up to two. What is not there stays as it was."""
    with when(file := _fopen(_formatted(b"%s/%s", folder, name), b"re")):
        _fscanf(file, b"%ld %ld", numbers, numbers + 1)
        _fclose(file)


@function(c_int64, c_char_p)
def cpu_quota(root: Value) -> Value:
    with unless(memberships := _fopen(_formatted(b"%s/proc/self/cgroup", root), b"re")):
        ret(MAX_THREADS)
    cores, line, rest = variable(c_int64, MAX_THREADS), local(c_char * _PATH_BYTES), local(c_void_p)
    with loop():
        with unless(_fgets(line, _PATH_BYTES, memberships)):
            leave()
        rest.value = line
        _, controllers, group = (_strsep(rest, end) for end in (b":", b":", b"\n"))
        with unless(group):
            again()
        is_version1 = controllers[0] != 0
        with when(is_version1), unless(_strstr(_formatted(b",%s,", controllers), b",cpu,")):
            again()
        with loop():
            limit = local(c_int64 * 3)  # the quota, and then the period
            limit[0] = limit[1] = 0
            with when(is_version1):
                folder = _formatted(b"%s/sys/fs/cgroup/cpu%s", root, group)
                _read_numbers(folder, b"cpu.cfs_quota_us", limit)
                _read_numbers(folder, b"cpu.cfs_period_us", limit + 1)
            with otherwise():
                _read_numbers(_formatted(b"%s/sys/fs/cgroup%s", root, group), b"cpu.max", limit)
            with when((limit[0] > 0) & (limit[1] > 0)):
                cores.value = minimum(cores.value, (limit[0] + limit[1] - 1) // limit[1])
            with unless(slash := _strrchr(group, ord("/"))):
                leave()
            slash[0] = 0
    _fclose(memberships)
    return cores.value
