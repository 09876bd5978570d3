"""Which ranks take part in a collective. A device's rank is its replica, times the partitions, plus its partition."""

from __future__ import annotations

from fusewright.errors import Error
from fusewright.ir.graph import codecs
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.meshes import Groups
from fusewright.ir.graph.modules import Devices, Module
from fusewright.ir.graph.ops import infer
from fusewright.ir.graph.ops.traits import (
    COLLECTIVES,
)
from fusewright.ir.graph.verifier import in_instruction

_ACROSS_PARTITIONS = ("all-to-all", "collective-permute", "collective-broadcast")  # if they have a channel
BETWEEN_DEVICES = COLLECTIVES | {"replica-id", "partition-id"}
_RUN_IN_ORDER = ("call", "fusion", "while", "conditional")
_HOW_TO_RUN = "to run on several devices, start it with mpiexec, and give comm= or use run --mpi"


def on_ranks(module: Module, count: int) -> Module:
    """The module with its devices stated, once it is known to suit so many ranks."""
    computations = module.computations()
    ops = [each for part in computations for each in part.instructions if each.opcode in BETWEEN_DEVICES]
    devices = module.devices or _implied(ops, count)
    if devices.size != count:
        raise Error(mismatch(devices.size, count), devices.place)
    if ops:
        check_collectives(computations, devices)
    return module if count == 1 else Module(module.name, module.entry, devices)


def check_collectives(computations: list[Computation], devices: Devices) -> None:
    for op in (op for computation in computations for op in computation.instructions):
        try:
            _check(op, devices)
        except Error as error:
            raise in_instruction(error.cause, op.name, op.place) from None
    if devices.size > 1:
        _check_order(computations)


def rank_groups(collective: Instruction, devices: Devices) -> Groups:
    """Its groups, or its pairs, as ranks."""
    attrs, (replicas, partitions, _) = collective.attrs, devices
    is_permute = collective.opcode == "collective-permute"
    name = "source_target_pairs" if is_permute else "replica_groups"
    # What an id counts, and the ranks that it stands for in each copy of the groups: from an offset, a run at a stride.
    if attrs.get("use_global_device_ids"):
        kind, count, offsets, run, stride = "device", devices.size, range(1), 1, 1
    elif not attrs["channel_id"]:
        kind, count, offsets, run, stride = "replica", replicas, range(partitions), 1, partitions
    elif collective.opcode in _ACROSS_PARTITIONS:
        kind, count, offsets, run, stride = "partition", partitions, range(0, devices.size, partitions), 1, 1
    else:
        kind, count, offsets, run, stride = "replica", replicas, range(1), partitions, partitions
    groups: Groups = attrs[name] or (() if is_permute else (tuple(range(count)),))
    ids = [each for group in groups for each in group]
    if max(ids, default=0) >= count:
        hint = f"; {_HOW_TO_RUN}" if devices.size == 1 else ""
        raise Error(f"{collective.opcode} names {kind} {max(ids)}, but there {_are(count, kind)}{hint}")
    if len(ids) < count and not is_permute and collective.opcode != "collective-broadcast":
        spelt = codecs.GROUPS.write(groups)
        raise Error(f"{collective.opcode} has {name}={spelt}, which leaves out some of the {count} {kind}s")
    return tuple(
        tuple(offset + each * stride + step for step in range(run) for each in group)
        for offset in offsets
        for group in groups
    )


def _are(count: int, kind: str) -> str:
    return f"is 1 {kind}" if count == 1 else f"are {count} {kind}s"


def _implied(ops: list[Instruction], count: int) -> Devices:
    """XLA takes the counts as options, so text need not have them.

    A program that never asks is for one device. So is one whose collectives all name device 0 and no other, which is
    all that JAX leaves of a mesh of one.
    """
    if not ops or {_names_only_the_first(op) for op in ops if op.opcode in COLLECTIVES} == {True}:
        return Devices()
    opcodes = {op.opcode for op in ops}
    has_channel = any(op.opcode in _ACROSS_PARTITIONS and op.attrs["channel_id"] for op in ops)
    if ("partition-id" in opcodes or has_channel) and "replica-id" not in opcodes:
        return Devices(partitions=count)
    return Devices(replicas=count)


def _names_only_the_first(op: Instruction) -> bool:
    return bool(op.attrs.get("replica_groups") == ((0,),) or op.attrs.get("source_target_pairs") == ((0, 0),))


def mismatch(wanted: int, count: int) -> str:
    if count == 1:
        return f"the program is for {wanted} devices, but there is 1 rank; {_HOW_TO_RUN}"
    if wanted == 1:
        return (
            f"the program is for 1 device, but the communicator has {count} ranks; write it with jax.shard_map"
            f" over a jax.sharding.AbstractMesh of {count} devices, or give the HloModule replica_count={count}"
        )
    return (
        f"the program is for {wanted} devices, but the communicator has {count} ranks; the size of its mesh, or its"
        " replica_count times its num_partitions, must be comm.size"
    )


def _check(op: Instruction, devices: Devices) -> None:
    """Only now is the size of every group known, on which the result's shape depends."""
    if op.opcode in COLLECTIVES:
        groups = rank_groups(op, devices)
        if op.opcode != "collective-permute":
            attrs = {**op.attrs, "replica_groups": groups, "channel_id": None}
            infer(op.opcode, [x.shape for x in op.operands], attrs, op.shape)


def _check_order(computations: list[Computation]) -> None:
    """A combiner or a comparator runs in no fixed order, and no fixed number of times."""
    held: dict[Computation, Instruction] = {}
    for computation in computations:
        for op in computation.instructions:
            inner = next((held[callee] for callee in op.called() if callee in held), None)
            if inner and op.opcode not in _RUN_IN_ORDER:
                cause = f"{inner.opcode} '{inner.name}' cannot be part of the function of {op.opcode} '{op.name}'"
                raise Error(cause, inner.place)
            if inner or op.opcode in BETWEEN_DEVICES:
                held.setdefault(computation, inner or op)
