"""What native code knows of a loaded program, and how it readies a call of one."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_int, c_int64, c_ssize_t, c_void_p
from typing import Any

import numpy as np

from fusewright.backends.cpu import cpython as py
from fusewright.backends.cpu.layout import Entry, RunTasks, Share
from fusewright.backends.llvm.builder import Value, each, function, otherwise, ret, unless, variable, when

Arrays = POINTER(POINTER(py.Array))

ARENA_ALIGNMENT = 64
CONTIGUOUS_AND_ALIGNED, WRITABLE = 0x101, 0x400  # among an array's flags
_METH_FASTCALL = 0x80


class Leaf(Structure):
    _fields_ = (
        ("dtype", c_void_p),
        ("rank", c_int),
        ("dims", POINTER(c_int64)),
        ("donor", c_int64),  # for a result: the parameter whose array it is, or -1
    )


AwaitEntry = CFUNCTYPE(Entry, c_void_p)


class LateEntry(Structure):
    """For code that may not be finished yet. Waiting for it needs no GIL."""

    _fields_ = (("wait", AwaitEntry), ("argument", c_void_p))


class Plan(Structure):
    _fields_ = (
        ("entry", Entry),  # or null, and then the next gives it
        ("late_entry", LateEntry),
        ("flush_bits", c_int64),
        ("callback", c_void_p),  # the Python function that makes host calls
        ("constants", c_void_p),
        ("block_bytes", c_int64),  # for the table and then the arena
        ("parameters", c_int64),
        ("results", c_int64),
        ("returns_tuple", c_bool),
        ("leaves", POINTER(Leaf)),  # the parameters, and then the results
        ("share", Share),  # these two are null for a program that has no tasks
        ("run_tasks", RunTasks),
    )


class Method(Structure):
    """A `PyMethodDef`. Its code takes an array that holds a record, the arguments, and their count."""

    _fields_ = (("name", c_char_p), ("code", c_void_p), ("flags", c_int), ("doc", c_char_p))

    def __init__(self) -> None:
        super().__init__(b"program", None, _METH_FASTCALL, None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # functions made from it may outlive its module

    def of(self, holder: np.ndarray) -> Callable[..., Any]:
        """A built-in function, whose `__self__` is the holder."""
        made: Callable[..., Any] = _new_function()(self, holder, None)
        return made


def plan_of(dispatching: Any) -> Plan:
    """That of a function from the dispatcher. It keeps the program's code loaded."""
    return Plan.from_buffer(dispatching.__self__)


@functools.cache
def _new_function() -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, POINTER(Method), ctypes.py_object, c_void_p)
    return signature(("PyCFunction_NewEx", ctypes.pythonapi))


def entry_of(plan: Value) -> Value:
    entry = variable(Entry, plan.entry)
    with unless(entry.value):
        entry.value = plan.late_entry.wait(plan.late_entry.argument)
    return entry.value


def decline() -> None:
    """Makes a method return NotImplemented."""
    py.Py_IncRef(py.Py_NotImplemented)
    ret(py.Py_NotImplemented)


@function(c_bool, POINTER(Plan), Arrays, c_ssize_t, c_int)
def all_fit(plan: Value, args: Value, count: Value, flags: Value) -> bool:
    def require(condition: Value) -> None:
        with unless(condition):
            ret(False)

    require(count == plan.parameters)
    with each(count) as n:
        array, leaf = args[n], plan.leaves[n]
        require(array.type == py.PyArray_Type)
        require((array.dtype == leaf.dtype) & (array.rank == leaf.rank))
        require(array.flags & flags == flags)
        with each(leaf.rank) as axis:
            require(array.dims[axis] == leaf.dims[axis])
    return True


@function(c_void_p, POINTER(Plan), Arrays, POINTER(c_void_p))
def make_results(plan: Value, args: Value, buffers: Value) -> Value:
    """Returns a tuple or the one array, and fills in a table's `buffers`; or returns null, with an exception."""
    with each(plan.parameters) as n:
        buffers[n] = args[n].data
    results = variable(c_void_p, None)
    with when(plan.returns_tuple):
        results.value = py.PyTuple_New(plan.results)
        with unless(results.value):
            ret(None)
    with each(plan.results) as n:
        leaf, array = plan.leaves[plan.parameters + n], variable(POINTER(py.Array), None)
        with when(leaf.donor >= 0):
            array.value = args[leaf.donor]
            py.Py_IncRef(array.value)
        with otherwise():
            array.value = py.new_array(leaf.dtype, leaf.rank, leaf.dims)
        with unless(array.value):
            py.Py_DecRef(results.value)
            ret(None)
        buffers[plan.parameters + n] = array.value.data
        with unless(plan.returns_tuple):
            ret(array.value)
        py.PyTuple_SetItem(results.value, n, array.value)
    return results.value
