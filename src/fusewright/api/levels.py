"""A program as some pass has left it: printed, or run by the reference."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fusewright.api.targets import find_device
from fusewright.backends.device import Backend
from fusewright.errors import Error
from fusewright.ir.definitions.each_device import alone
from fusewright.ir.graph.dtypes import F32, F64
from fusewright.ir.graph.modules import Module
from fusewright.ir.program.calls import EachDevice
from fusewright.ir.program.printer import print_program
from fusewright.ir.program.steps import HostCall, Program
from fusewright.ir.targets import CpuTarget
from fusewright.options import Options
from fusewright.passes.lower.plain_steps import plain_steps
from fusewright.passes.pipeline import Compilation, Level
from fusewright.reference.graph import Interpreter
from fusewright.reference.program import run_program
from fusewright.runtime.custom_calls import Host
from fusewright.runtime.feeds import Feeds
from fusewright.runtime.host_calls import bind
from fusewright.runtime.peers import HostFunction


def compiler_for(options: Options) -> Backend:
    if options.target == "interpreter":
        raise Error("the interpreter target runs no passes")
    return find_device(options.target, options.device).backend(options)


def show(compilation: Compilation, level: Level) -> str:
    if level is Level.CODE:
        return compilation.emit(compiler_for(compilation.options).stages[0])
    return str(compilation.normalized) if level is Level.GRAPH else print_program(_steps(compilation, level))


def evaluate(compilation: Compilation, level: Level, leaves: Sequence[np.ndarray]) -> list[np.ndarray]:
    """From the arguments' leaves to the result's, at any level before the code."""
    ftz, feeds = compilation.options.ftz, Feeds()
    if level is Level.GRAPH:
        return Interpreter(compilation.normalized, ftz, feeds, compilation.library_in_numpy).run(list(leaves))

    def each_device(step: HostCall, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        made = Interpreter(Module(step.call.name, alone(step.instruction)), ftz, feeds).run(inputs)
        for output, value in zip(outputs, made):
            np.copyto(output, value)

    def on_host(step: HostCall) -> HostFunction:
        if isinstance(step.call.callee, EachDevice):
            return functools.partial(each_device, step)
        if (library := compilation.library_in_numpy(step.instruction)) is None:
            return bind(step.call, Host(feeds)).function
        return lambda inputs, outputs: np.copyto(outputs[0], library(*inputs))

    flushed = frozenset(((F32, F64) if isinstance(compilation.target, CpuTarget) else (F32,)) if ftz else ())
    results = compilation.module.entry.root.shape.leaves()
    return run_program(_steps(compilation, level), leaves, results, on_host, flushed)


def _steps(compilation: Compilation, level: Level) -> Program:
    return plain_steps(compilation.dataflow) if level is Level.KERNELS else compilation.program
