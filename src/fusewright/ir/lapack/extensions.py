"""Loads SciPy's two modules of pointers without `scipy.linalg` around them, whose import takes ten times as long."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_PACKAGE, _NAMES = "scipy.linalg", ("cython_blas", "cython_lapack")
_SPIN_SETTING, _SPIN_CYCLES_LOG2 = "OPENBLAS_THREAD_TIMEOUT", "18"  # enough to bridge the steps of one routine
_LOCK = threading.RLock()


def extension(name: str) -> ModuleType:
    with extensions_imported():
        return importlib.import_module(f"{_PACKAGE}.{name}")


@contextmanager
def extensions_imported() -> Iterator[None]:
    """Afterwards they are forgotten, or the package would not take them as its attributes when it is imported."""
    with _LOCK:
        names = [] if _PACKAGE in sys.modules else [f"{_PACKAGE}.{name}" for name in _NAMES]
        sys.modules.update({name: _load(name) for name in names})
        try:
            yield
        finally:
            for name in names:
                sys.modules.pop(name, None)


@functools.cache
def _load(name: str) -> ModuleType:
    """Cython makes a module once in a process, and gives a later import the same one."""
    package = importlib.util.find_spec(_PACKAGE)
    spec = package and importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
    if not (spec and spec.loader):
        return importlib.import_module(name)
    with _brief_spinning():
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@contextmanager
def _brief_spinning() -> Iterator[None]:
    """OpenBLAS's idle threads would hold the cores for milliseconds after a call. It reads this as it loads."""
    if _SPIN_SETTING in os.environ:
        yield
        return
    os.putenv(_SPIN_SETTING, _SPIN_CYCLES_LOG2)
    try:
        yield
    finally:
        os.unsetenv(_SPIN_SETTING)
