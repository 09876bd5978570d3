"""A JAX function, compiled for one signature."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from fusewright.api.executable import Executable
from fusewright.errors import Error
from fusewright.jax import arrays, internals
from fusewright.jax.alignment import call_aligned
from fusewright.jax.arrays import Home, Homes
from fusewright.jax.internals import AbstractValue
from fusewright.jax.lowering import Lowering
from fusewright.jax.modules import compile_module
from fusewright.jax.weights import laid_out

if TYPE_CHECKING:
    from fusewright.api.report.report import Report


class Compiled(Executable):
    """Call it with the function's arguments, less the static ones, or with their leaves."""

    def __init__(self, lowering: Lowering, leaf_types: Sequence[AbstractValue], options: Mapping[str, Any]) -> None:
        """With a communicator, `leaf_types` are those of this rank's shards, and `lowering` has the whole arrays'."""
        self._in_tree, self._out_tree, self._leaf_types = lowering.in_tree, lowering.out_tree, leaf_types
        self._abi = abi = lowering.convention
        self._donated = lowering.donated
        self._dtypes = [arrays.stored_dtype(aval) for aval in abi.parameters]
        result_bytes = [arrays.stored_dtype(aval).itemsize * math.prod(aval.shape) for aval in abi.results]
        self._has_large_result = max(result_bytes, default=0) >= arrays.LARGE_BYTES
        self._gives_leaves = not abi.written_refs and all(a.dtype == arrays.stored_dtype(a) for a in abi.results)
        donate = [abi.tokens + n for n in self._donated]
        weights = dict(enumerate(lowering.weights, len(abi.constants)))
        fixed = {offered: n for n, offered in enumerate(abi.kept, abi.tokens) if offered in weights}

        def build(locations: bool = True) -> Executable:
            chosen = {**options, "donate": donate, "fixed": tuple(fixed.values())}
            return compile_module(lowering.module, abi.callbacks, **chosen, locations=locations)[0]

        is_alone = options.get("comm") is None
        # Source lines would spoil the cache at each edit, so they wait for `explain`. Ranks compile only together.
        self._executable = executable = build(locations=not is_alone)
        self._with_source_lines: Callable[[], Executable] = functools.cache(build) if is_alone else lambda: executable
        self.was_cached = executable.was_cached
        held = (laid_out(x, executable._layouts.get(fixed[n], ())) if n in fixed else None for n, x in weights.items())
        self._constants = [*abi.constants, *held]
        self._takes_leaves = not (self._constants or abi.captured_refs) and len(abi.kept) == len(self._leaf_types)
        self.homes = _homes(lowering) if is_alone and len(abi.devices) > 1 else None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(self._checked_leaves(args, kwargs))

    def shortcut(self, leaves: Sequence[Any]) -> Callable[..., Any] | None:
        """A function of leaves like these, if they and the results are NumPy arrays that need nothing done to them."""
        if self._abi.tokens or self._donated or not (self._takes_leaves and self._gives_leaves):
            return None
        if not all(type(leaf) is np.ndarray and leaf.dtype == dtype for leaf, dtype in zip(leaves, self._dtypes)):
            return None
        executable, tree = self._executable, self._out_tree
        if tree.num_nodes == tree.num_leaves == 1:
            return executable
        if tree.num_leaves == 1:
            return lambda *args: tree.unflatten([executable(*args)])
        return lambda *args: tree.unflatten(executable(*args))

    def run(self, leaves: list[Any], keep_donated: bool = False) -> Any:
        """The leaves must have the types that were compiled for."""
        abi, home = self._abi, arrays.home_of(leaves)
        leaves, inputs = self._parameters(leaves)
        if keep_donated:
            inputs = [x.copy() if n in self._donated else x for n, x in enumerate(inputs)]
        elif self._donated:
            arrays.surrender(leaves, inputs, self._donated)
        if abi.tokens:
            inputs = [None] * abi.tokens + inputs
        is_lent = home and self._has_large_result
        returned = call_aligned(self._executable, *inputs) if is_lent else self._executable(*inputs)
        results = (returned if type(returned) is tuple else (returned,))[abi.tokens :]
        if not self._gives_leaves or self.homes:
            return self._out_tree.unflatten(self._unusual_results(results, leaves, home))
        if home:
            return self._out_tree.unflatten([arrays.to_jax(x, aval, home) for x, aval in zip(results, abi.results)])
        return self._out_tree.unflatten(results)

    def emit(self, stage: str) -> str:
        return self._executable.emit(stage)

    def explain(self) -> Report:
        return self._with_source_lines().explain()

    def profile(self, /, *args: Any, **kwargs: Any) -> Report:
        _, inputs = self._parameters(self._checked_leaves(args, kwargs))
        return self._with_source_lines().profile(*[None] * self._abi.tokens, *inputs)

    def __repr__(self) -> str:
        return repr(self._executable)

    def _checked_leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        leaves, tree = internals.pytrees.flatten((args, kwargs))
        if tree != self._in_tree and tree != internals.pytrees.flatten(((0,) * len(self._leaf_types), {}))[1]:
            raise Error(f"{self!r} was compiled for arguments like {self._in_tree}, but got {tree}")
        for n, (leaf, wanted) in enumerate(zip(leaves, self._leaf_types)):
            if isinstance(leaf, jax.core.Tracer):
                raise Error(f"{self!r} is compiled already, so JAX cannot transform it; call the function itself")
            given = internals.abstractify(leaf)
            if (type(given), given.shape, given.dtype) != (type(wanted), wanted.shape, wanted.dtype):
                name = jax.tree_util.keystr(jax.tree.leaves_with_path((args, kwargs))[n][0][1:])
                raise Error(f"argument {name} must be {wanted.str_short()}, but got {given.str_short()}")
        return list(leaves)

    def _parameters(self, leaves: list[Any]) -> tuple[list[Any], list[Any]]:
        """The value that each of the program's parameters stands for, and the array that it gets; tokens aside."""
        if not self._takes_leaves:
            offered = self._constants + leaves
            leaves = [offered[n] for n in self._abi.kept] + self._abi.captured_refs
        return leaves, [
            leaf if type(leaf) is np.ndarray and leaf.dtype is dtype else arrays.to_program(leaf, dtype)
            for leaf, dtype in zip(leaves, self._dtypes)
        ]

    def _unusual_results(self, results: Sequence[Any], parameters: Sequence[Any], home: Home | None) -> list[Any]:
        """NumPy has no keys, JAX has no arrays of float0, and a ref's new value is not returned."""
        leaves = []
        for n, (result, aval) in enumerate(zip(results, self._abi.results)):
            spread = self.homes and self.homes[n]
            if n in self._abi.written_refs:
                ref = parameters[self._abi.written_refs[n]]
                internals.overwrite(
                    ref, arrays.to_jax(result, aval, spread or arrays.home_of([ref]) or arrays.default_home())
                )
            elif aval.dtype == jax.float0:
                leaves.append(np.zeros(result.shape, jax.float0))
            elif home or arrays.is_key(aval):
                leaves.append(arrays.to_jax(result, aval, spread or home or arrays.default_home()))
            else:
                leaves.append(result)
        return leaves


def _homes(lowering: Lowering) -> list[Homes]:
    from fusewright.jax.shardings import propagate

    abi = lowering.convention
    _, results = propagate(lowering.module, len(abi.devices), is_fresh=True)
    return [
        Homes(list(abi.devices), each.ours, internals.as_jax_sharding(each.xlas, abi.devices, abi.meshes))
        for each in results[abi.tokens :]
    ]
