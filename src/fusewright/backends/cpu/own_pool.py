"""This process's pool of threads, whose code is not generated before a program is likely to have tasks."""

from __future__ import annotations

import os
from ctypes import CFUNCTYPE
from typing import Any

from fusewright.backends.cpu import libc, pool
from fusewright.backends.cpu.extensions import Extension, started_once, symbols_in
from fusewright.backends.cpu.layout import RunTasks, Share
from fusewright.backends.cpu.machine_code import Library
from fusewright.backends.cpu.processors import find_processor
from fusewright.backends.cpu.tasks import run_tasks
from fusewright.backends.llvm.builder import Function
from fusewright.backends.llvm.compiler import COMPILING
from fusewright.options import Options
from fusewright.runtime.cache import Cache
from fusewright.runtime.cores import usable_cores

_LOADED: list[Library] = []


@started_once
def prepare(cache: Cache | None) -> Extension:
    pause = pool.pause_for(find_processor(Options()).isa)
    return Extension([pool.share, run_tasks, pool.allow_cores, pool.reset_pool], cache, [pause], symbols_in(libc))


def ways_in(cache: Cache | None) -> tuple[Any, Any]:
    """A `Share` and a `RunTasks`."""
    with COMPILING:
        if not _LOADED:
            library = prepare(cache).load()
            os.register_at_fork(after_in_child=_callable(library, pool.reset_pool))
            _LOADED.append(library)
        (library,) = _LOADED
        _callable(library, pool.allow_cores)(usable_cores())
    return Share(library.address(pool.share.name)), RunTasks(library.address(run_tasks.name))


def _callable(library: Library, function: Function) -> Any:
    return CFUNCTYPE(None, *function.params)(library.address(function.name))
