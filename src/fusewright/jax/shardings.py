"""How the parameters and results of a module for several devices are spread over them.

The program itself runs on whole arrays. But JAX expects the shardings that XLA would choose for those that it left
open, so Shardy's propagation, which XLA uses and jaxlib exports, runs on a copy.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import sdy, stablehlo
from jaxlib.xla_client import HloSharding, OpSharding

from fusewright.jax.modules import main_function, marks_of
from fusewright.runtime.sharding import Sharding

_PIPELINE = "builtin.module(func.func(chlo-legalize-to-stablehlo), sdy-propagation-pipeline)"
_SUBGROUPS = [OpSharding.Type.UNREDUCED, OpSharding.Type.REPLICATED]
_COMBINERS = {"max": np.maximum, "min": np.minimum}


class Spread(NamedTuple):
    """One array's sharding, as we have it and as XLA does."""

    ours: Sharding
    xlas: Any


def propagate(module: Any, device_count: int, is_fresh: bool = False) -> tuple[list[Spread], list[Spread]]:
    """Those of the parameters, and those of the results.

    In a module that JAX has only now lowered, `jax.debug.inspect_array_sharding` is told what it asked.
    """
    _register_passes()
    with module.context:
        copy = module.operation.clone()
        copy.walk(_simplify_dot)
        passmanager.PassManager.parse(_PIPELINE).run(copy)
        reader = _Reader(copy, device_count)
        if is_fresh:
            copy.walk(reader.answer_inspection)
        main = main_function(copy)
        signature = main.attributes["function_type"].value
        return (
            list(map(reader.of_marks, signature.inputs, marks_of(main, "arg_attrs"))),
            list(map(reader.of_marks, signature.results, marks_of(main, "res_attrs"))),
        )


def _simplify_dot(op: Any) -> Any:
    """Shardy crashes on one with scales or sparsity. A plain one over as much as both factors hold is spread alike."""
    if op.name == "stablehlo.dot_general" and len(op.operands) > 2:
        numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
        factors = op.operands[0], op.operands[1]
        left, right = limits = [list(x.type.shape) for x in factors]
        for i, j in zip(numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions):
            left[i] = right[j] = min(left[i], right[j])
        with ir.InsertionPoint(op), op.location:
            cut = [stablehlo.slice(x, [0] * len(ends), ends, [1] * len(ends)) for x, ends in zip(factors, limits)]
            plain = ir.Operation.create(op.name, [op.result.type], cut, {"dot_dimension_numbers": numbers})
        op.result.replace_all_uses_with(plain.result)
        op.erase()
    return ir.WalkResult.ADVANCE


@functools.cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


class _Inspection(ctypes.Structure):
    """What jaxlib puts in the `backend_config` of an `InspectSharding` call."""

    _fields_ = (("call", ctypes.c_void_p), ("handler", ctypes.py_object))


class _Reader:
    def __init__(self, module: Any, device_count: int) -> None:
        self._symbols, self._count = ir.SymbolTable(module), device_count

    def of_marks(self, kind: Any, marks: Any) -> Spread:
        dims = tuple(getattr(kind, "shape", ()))  # a token has none
        if "mhlo.sharding" in marks and "sdy.sharding" not in marks:  # lowered for GSPMD
            return _spread(dims, self._of_hlo(HloSharding.from_string(marks["mhlo.sharding"].value), len(dims)))
        return self._of_attribute(dims, marks["sdy.sharding"] if "sdy.sharding" in marks else None)  # noqa: SIM401

    def answer_inspection(self, op: Any) -> Any:
        if op.name == "stablehlo.custom_call" and op.attributes["call_target_name"].value == "InspectSharding":
            handler = _Inspection.from_buffer_copy(op.attributes["backend_config"].value_bytes).handler
            handler(self._of_attribute(tuple(op.operands[0].type.shape), _attribute_of(op.operands[0])).xlas)
        return ir.WalkResult.ADVANCE

    def _replicated(self, rank: int) -> np.ndarray:
        return np.arange(self._count).reshape(*[1] * rank, 1, -1)

    def _of_hlo(self, sharding: Any, rank: int) -> np.ndarray:
        if not sharding.is_tiled():
            return self._replicated(rank)
        return np.reshape(sharding.tile_assignment_devices(), (*sharding.tile_assignment_dimensions()[:rank], 1, -1))

    def _of_attribute(self, dims: tuple[int, ...], attribute: Any) -> Spread:
        if attribute is None:
            return _spread(dims, self._replicated(len(dims)))
        sharding = sdy.TensorShardingAttr(attribute)
        mesh = sharding.mesh_or_ref
        mesh = sdy.MeshAttr(self._symbols[mesh.value].attributes["mesh"] if hasattr(mesh, "value") else mesh)
        sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
        if math.prod(sizes.values()) != self._count:  # an empty mesh, or that of the one device which has a token
            return _spread(dims, self._replicated(len(dims)))
        groups = [sdy.DimensionShardingAttr(each).axes for each in sharding.dimension_shardings]
        groups = (groups or [[]] * len(dims)) + [sharding.unreduced_axes]
        devices = _arrange(np.array(mesh.device_ids or range(self._count)), sizes, groups)
        reduction = str(attribute).partition("unreduced=")[2].partition("{")[0].strip()
        return _spread(dims, devices, reduction)


def _arrange(devices: np.ndarray, sizes: dict[str, int], groups: list[list[Any]]) -> np.ndarray:
    """A mesh's devices, with an axis for each group of the mesh's axes, and one for the rest.

    A group may have only a part of an axis: those factors of its size that lie between two products.
    """

    def part(axis: Any) -> tuple[str, int, int]:
        axis = sdy.AxisRefAttr(axis)
        within = axis.sub_axis_info and sdy.SubAxisInfoAttr(axis.sub_axis_info)
        return (
            (axis.name, within.pre_size, within.pre_size * within.size) if within else (axis.name, 1, sizes[axis.name])
        )

    parts = [list(map(part, group)) for group in groups]
    factors = []
    for name, size in sizes.items():
        cuts = {1, size, *(cut for each in itertools.chain(*parts) if each[0] == name for cut in each[1:])}
        factors += [(name, low, high) for low, high in itertools.pairwise(sorted(cuts))]
    order = [factors.index(each) for each in itertools.chain(*parts) if each in factors]  # an axis of size 1 is not
    order += [n for n in range(len(factors)) if n not in order]
    counts = [math.prod(high // low for _, low, high in group) for group in parts]
    return devices.reshape([high // low for _, low, high in factors]).transpose(order).reshape(*counts, -1)


def _spread(dims: tuple[int, ...], devices: np.ndarray, reduction: str = "") -> Spread:
    is_all_terms = devices.shape[-2] == devices.size
    xlas = (
        HloSharding.unreduced()
        if is_all_terms
        else HloSharding.subgroup_with_device_ordering(devices.copy(), _SUBGROUPS)
    )
    return Spread(Sharding.tiled(dims, devices, _COMBINERS.get(reduction, np.add)), xlas)


def _attribute_of(value: Any) -> Any:
    """The sharding that propagation gave a value, if it gave one."""
    if isinstance(value, ir.BlockArgument):
        owner = value.owner.owner
        marks = marks_of(owner, "arg_attrs")[value.arg_number] if owner.operation.name == "func.func" else {}
        return marks["sdy.sharding"] if "sdy.sharding" in marks else None  # noqa: SIM401
    attributes = value.owner.attributes
    for name in ("sdy.sharding", "out_shardings"):
        if name in attributes:
            return sdy.TensorShardingPerValueAttr(attributes[name]).shardings[value.result_number]
    return attributes["sharding"] if "sharding" in attributes else None  # noqa: SIM401
