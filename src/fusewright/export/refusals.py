"""What only Fusewright's own runtime can run, and so cannot be exported."""

from __future__ import annotations

from collections.abc import Sequence

from fusewright import lapack
from fusewright.definitions import DEFINITIONS
from fusewright.errors import Error
from fusewright.hlo.graph import Instruction, Module
from fusewright.runtime import custom_calls

_LISTED = 8


def refuse_foreign_calls(module: Module) -> None:
    """Before compiling, which would ask for an unknown target to be registered: that is no help here."""
    calls = (
        op for computation in module.computations() for op in computation.instructions if op.opcode == "custom-call"
    )
    refuse_host_calls([call for call in calls if not _is_compiled_away(call)])


def refuse_host_calls(calls: Sequence[Instruction]) -> None:
    """The error is at the first, and names the other kinds too, so that one attempt shows all that must change."""
    if not calls:
        return
    first = calls[0]
    callee = f" to {_kind(first)}" * (first.opcode == "custom-call")
    cause = f"cannot export {first.opcode} '{first.name}'{callee}: it is a host call, and exported code makes none"
    if others := list(dict.fromkeys(map(_kind, calls)))[1:]:
        cause += f"; the program also has {', '.join(others[:_LISTED])}{', ...' * (len(others) > _LISTED)}"
    raise Error(cause, first.place)


def _kind(call: Instruction) -> str:
    return str(call.attrs["custom_call_target"]) if call.opcode == "custom-call" else call.opcode


def _is_compiled_away(call: Instruction) -> bool:
    target = call.attrs["custom_call_target"]
    if target in DEFINITIONS:
        return target not in {f"lapack_{routine}_ffi" for routine in lapack.NAMES}
    try:
        return custom_calls.lookup(call).is_identity
    except Error:
        return False
