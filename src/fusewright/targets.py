"""The table of targets. Each is imported when first used."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fusewright.errors import Error, suggestion
from fusewright.executable import Executable, Interpreted, Native
from fusewright.given import Given
from fusewright.options import Options
from fusewright.runtime.feeds import Feeds


class Backend(NamedTuple):
    executable: Callable[[Given, Options, Feeds], Executable]
    feeds: Callable[[], Feeds]  # makes a client's queues, and must not open the device


def _for_cpu(given: Given, options: Options, feeds: Feeds) -> Executable:
    from fusewright.backends.cpu.device import Cpu

    return Native(given, options, feeds, Cpu(options))


_BACKENDS = {
    "cpu": Backend(_for_cpu, Feeds),
    "interpreter": Backend(Interpreted, Feeds),
}


def find_backend(target: str) -> Backend:
    if not isinstance(target, str) or target not in _BACKENDS:
        hint = suggestion(str(target), _BACKENDS) or f"; the targets are {', '.join(_BACKENDS)}"
        raise Error(f"unknown target {target!r}{hint}")
    return _BACKENDS[target]
