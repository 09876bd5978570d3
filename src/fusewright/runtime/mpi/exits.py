"""Sees how a rank's script ends, from the time that Fusewright is imported. It loads nothing heavy."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import sys
from typing import Any, NoReturn

_EXITS: list[SystemExit] = []


@functools.cache
def watch() -> None:
    """Python tells no one the status that it exits with, but it does read it from the `SystemExit`. So that is seen."""
    import ctypes

    field = vars(SystemExit)["code"]

    def read(error: SystemExit) -> Any:
        if sys._getframe().f_back is None:  # no Python code is asking
            _EXITS.append(SystemExit(field.__get__(error)))
        return field.__get__(error)

    (attributes,) = gc.get_referents(vars(SystemExit))
    attributes["code"] = property(read, field.__set__, field.__delete__, field.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
    if sys.version_info < (3, 12):  # whose own `sys.exit` makes no exception object unless something catches it
        own = sys.exit
        for names in gc.get_referrers(own):  # `sys`, and the modules that have imported it from there
            if isinstance(names, dict):
                names.update({name: _exit for name, value in names.items() if value is own})
    atexit.register(_at_exit, os.getpid())


def _exit(status: Any = None, /) -> NoReturn:
    raise SystemExit(status)


def _at_exit(process: int) -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    if os.getpid() == process and mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        from fusewright.runtime.mpi import ending

        if (error := _failure()) is not None:
            ending.end_job(error)
        ending.leave()


def _failure() -> BaseException | None:
    """What ends this process, unless all is well. Prompts and test runners note other exceptions in the same place."""
    if _EXITS:
        return _EXITS[-1] if _EXITS[-1].code not in (None, 0) else None
    error: BaseException | None = getattr(sys, "last_value", None)
    if error is None or hasattr(sys, "ps1") or not error.__traceback__ or error.__traceback__.tb_frame.f_back:
        return None
    return error
