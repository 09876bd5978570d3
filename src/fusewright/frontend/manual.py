"""From a `shard_map` over whole arrays to the program of one device, which takes and gives its shards.

Custom calls mark where the map is entered and left, and say in `frontend_attributes` how each array is cut.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusewright.errors import Error, Place, Source
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.meshes import AXIS_NAME, Mesh
from fusewright.ir.graph.modules import Devices, Module
from fusewright.ir.graph.shapes import Shape

ENTER, LEAVE, CONSTRAIN = "xla.sdy.GlobalToLocalShape", "xla.sdy.LocalToGlobalShape", "Sharding"
_GSPMD_ENTER = "SPMDFullToShardShape"
_CONSTRAINTS = (CONSTRAIN, "xla.sdy.FuncResultSharding")

_SHARDING = re.compile(rf"<\s*(?:@[\w$.\-]++|mesh<[^>]*+>)\s*,\s*\[((?:{AXIS_NAME}|[^\]\"'])*+)\]")
_DIMENSION = re.compile(rf"\{{((?:{AXIS_NAME}|[^}}\"'])*+)\}}")
_MANUAL_AXES = re.compile(rf"manual_axes\s*=?\s*{_DIMENSION.pattern}")
_TILED = re.compile(r'\bsharding\s*=\s*"?\{+devices=')
_PARTITIONED = re.compile(r"_spmd(\.\d+)?$")  # how XLA's partitioner renames an entry; the shardings stay in its text

ONE_MAP = "write the whole function as one jax.shard_map, with any jax.grad, loop or jax.lax.psum inside it"


class DeclaredMesh(NamedTuple):
    axes: Mesh
    place: Place


def for_each_device(module: Module, meshes: Sequence[DeclaredMesh], source: Source) -> Module:
    """A module with no mesh of several devices is that program already."""
    replicas, partitions, place = module.devices or Devices()
    if not meshes:
        if _GSPMD_ENTER in source.text:
            _refuse_gspmd(module)
        if partitions > 1 and not _PARTITIONED.search(module.entry.name) and (found := _TILED.search(source.text)):
            raise _automatic(Place(source, found.start(), len("sharding")))
        return module
    mesh = max(meshes, key=lambda each: math.prod(each.axes.values()))
    size = math.prod(mesh.axes.values())
    if partitions not in (1, size):
        raise Error(f"the module has {partitions} partitions, but its mesh has {size} devices", place)
    entry = module.entry
    if size > 1:
        entry = _Unwrapping(module, [each.axes for each in meshes if math.prod(each.axes.values()) == size]).entry
        if entry is module.entry:
            raise _automatic(mesh.place)
    return Module(module.name, entry, Devices(replicas, size, mesh.place))


def _refuse_gspmd(module: Module) -> None:
    for computation in module.computations():
        for op in computation.instructions:
            if _target(op) == _GSPMD_ENTER and not all(op.shape.matches(x.shape) for x in op.operands):
                cause = "this shard_map was lowered for GSPMD, and only Shardy's form is read"
                raise Error(f"{cause}; lower it with jax_use_shardy_partitioner on, as is JAX's default", op.place)


def _automatic(place: Place | None, what: str = "the program asks for") -> Error:
    return Error(f"{what} automatic sharding, which is not supported; {ONE_MAP}", place)


class _Cut(NamedTuple):
    """The axes of the mesh that one dimension is cut along."""

    axes: list[str]
    is_open: bool  # to more axes


@dataclass(eq=False)
class _Whole:
    """An array outside the map, for which each device holds its shard."""

    shard: Instruction
    cuts: list[_Cut] | None = None  # known once it meets the map
    claims: list[tuple[list[_Cut], Place | None]] = field(default_factory=list)


_Value = Any  # an instruction inside the map or made of constants, a _Whole, or a tuple of values


class _Unwrapping:
    def __init__(self, module: Module, meshes: Sequence[Mesh]) -> None:
        self._meshes = meshes
        self._long_axes = {axis for mesh in meshes for axis, size in mesh.items() if size > 1}
        self._marks: dict[Computation, Instruction] = {}  # for each computation that holds a map, its first mark
        for computation in module.computations():
            for op in computation.instructions:
                if mark := op if _target(op) in (ENTER, LEAVE) else self._mark_in(op):
                    self._marks.setdefault(computation, mark)
        self._made: list[Instruction] = []
        self._wholes: list[_Whole] = []
        self._passed: set[str] = set()
        self.entry = self._unwrap(module.entry) if module.entry in self._marks else module.entry

    def _mark_in(self, op: Instruction) -> Instruction | None:
        return next((self._marks[callee] for callee in op.called() if callee in self._marks), None)

    def _unwrap(self, entry: Computation) -> Computation:
        arguments = [self._whole(self._copy(parameter, ())) for parameter in entry.parameters]
        for argument, parameter in zip(arguments, entry.parameters):
            self._claim(parameter, [argument])
        root = self._local(self._inline(entry, arguments), entry.root)
        for whole in self._wholes:
            for claim, place in whole.claims:
                if whole.cuts is not None and not all(map(_allows, claim, whole.cuts)):
                    raise _automatic(place, "this sharding is not that of in_specs or out_specs, and so needs")
        return Computation(entry.name, self._made, root)

    def _inline(self, computation: Computation, arguments: Sequence[_Value]) -> _Value:
        stack: list[tuple[Instruction | None, Computation, Iterator[Instruction], dict[Instruction, _Value]]] = []
        stack.append((None, computation, iter(computation.instructions), dict(zip(computation.parameters, arguments))))
        while True:
            caller, computation, remaining, values = stack[-1]
            for op in remaining:
                operands = [values[operand] for operand in op.operands]
                if op.opcode == "call" and (self._mark_in(op) or _holds_whole(operands)):
                    callee = op.attrs["to_apply"]
                    stack.append((op, callee, iter(callee.instructions), dict(zip(callee.parameters, operands))))
                    break
                if op.opcode != "parameter":
                    values[op] = self._value(op, operands)
            else:
                stack.pop()
                if caller is None:
                    return values[computation.root]
                stack[-1][3][caller] = values[computation.root]

    def _value(self, op: Instruction, operands: list[_Value]) -> _Value:
        if (target := _target(op)) in (ENTER, LEAVE):
            return self._boundary(op, target, operands)
        if op.opcode == "get-tuple-element" and isinstance(operands[0], tuple):
            return operands[0][op.attrs["index"]]
        if not _holds_whole(operands) and not self._mark_in(op):
            return self._copy(op, [self._local(x, op) for x in operands])
        if op.opcode == "tuple":
            return tuple(operands)
        is_same = len(operands) == 1 and op.shape.matches(op.operands[0].shape)
        if is_same and (target in _CONSTRAINTS or op.opcode in ("copy", "reshape")):
            self._claim(op, operands)
            return operands[0]
        raise _outside(f"{op.opcode} '{op.name}'", op.place)

    def _boundary(self, mark: Instruction, target: str, operands: list[_Value]) -> _Value:
        if target in self._passed or LEAVE in self._passed:
            raise Error(f"this is a second shard_map, but a program may have only one; {ONE_MAP}", mark.place)
        self._passed.add(target)
        manual = {name[1:-1] for axes in _MANUAL_AXES.findall(_spelt(mark)) for name in re.findall(AXIS_NAME, axes)}
        automatic = min(
            ([a for a, size in mesh.items() if size > 1 and a not in manual] for mesh in self._meshes), key=len
        )
        if automatic:
            cause = f"the shard_map leaves the axis '{automatic[0]}' to automatic sharding, which is not supported"
            raise Error(f"{cause}; leave out axis_names, so that it is manual over the whole mesh", mark.place)
        shapes, shardings = mark.shape.elements if mark.shape.is_tuple else [mark.shape], self._shardings(mark)
        if not len(operands) == len(shapes) == len(shardings):
            counts = f"{len(shardings)} shardings and {len(shapes)} results"
            raise Error(f"the shard_map has {counts} for {len(operands)} arrays", mark.place)
        if target == ENTER:
            values = [self._enter(mark, *each) for each in zip(operands, shapes, shardings)]
        elif _holds_whole(operands):
            raise Error("the shard_map returns an array that never entered it", mark.place)
        else:
            values = [self._whole(self._local(x, mark), cuts) for x, cuts in zip(operands, shardings)]
        return tuple(values) if mark.shape.is_tuple else values[0]

    def _enter(self, mark: Instruction, value: _Value, shape: Shape, cuts: list[_Cut]) -> _Value:
        if not isinstance(value, _Whole):
            constant = self._local(value, mark)
            if not constant.shape.matches(shape):
                raise _outside(f"the {constant.opcode} '{constant.name}', which in_specs cuts,", constant.place)
            return constant
        parameter = value.shard
        if value.cuts not in (None, cuts) or (value.cuts is not None and not parameter.shape.matches(shape)):
            cause = f"'{parameter.name}' enters the shard_map under two different in_specs, but a rank has one shard"
            raise Error(f"{cause} of each argument; pass it as two arguments", mark.place)
        if (parameter.shape.dtype, parameter.shape.rank) != (shape.dtype, shape.rank):
            raise Error(f"{shape} cannot be a shard of '{parameter.name}', which is {parameter.shape}", mark.place)
        value.cuts, parameter.shape = cuts, shape  # nothing has been made from it yet
        return parameter

    def _whole(self, shard: Instruction, cuts: list[_Cut] | None = None) -> _Whole:
        self._wholes.append(_Whole(shard, cuts))
        return self._wholes[-1]

    def _claim(self, op: Instruction, values: Sequence[_Value]) -> None:
        for value, cuts in zip(values, self._shardings(op)):
            if isinstance(value, _Whole):
                value.claims.append((cuts, op.place))

    def _shardings(self, op: Instruction) -> list[list[_Cut]]:
        def cut(text: str) -> _Cut:
            names = [name[1:-1] for name in re.findall(AXIS_NAME, text)]
            return _Cut([name for name in names if name in self._long_axes], text.rstrip().endswith("?"))

        return [list(map(cut, _DIMENSION.findall(dims))) for dims in _SHARDING.findall(_spelt(op))]

    def _local(self, value: _Value, origin: Instruction) -> Instruction:
        if isinstance(value, tuple):
            parts = tuple(self._local(part, origin) for part in value)
            shape = Shape.tuple_of(part.shape for part in parts)
            self._made.append(Instruction(origin.name, "tuple", shape, parts, {}, origin.place))
            return self._made[-1]
        local: Instruction = value.shard if isinstance(value, _Whole) else value
        return local

    def _copy(self, op: Instruction, operands: Sequence[Instruction]) -> Instruction:
        self._made.append(Instruction(op.name, op.opcode, op.shape, tuple(operands), op.attrs, op.place, op.metadata))
        return self._made[-1]


def _target(op: Instruction) -> str:
    return str(op.attrs["custom_call_target"]) if op.opcode == "custom-call" else ""


def _spelt(op: Instruction) -> str:
    return str((op.annotations or {}).get("frontend_attributes", "")).replace('\\"', '"')


def _holds_whole(values: Sequence[_Value]) -> bool:
    return any(_holds_whole(value) if isinstance(value, tuple) else isinstance(value, _Whole) for value in values)


def _allows(claim: _Cut, cut: _Cut) -> bool:
    return claim.axes == (cut.axes[: len(claim.axes)] if claim.is_open else cut.axes)


def _outside(what: str, place: Place | None) -> Error:
    return Error(f"{what} is work outside the shard_map, where no rank holds the whole array; {ONE_MAP}", place)
