"""Errors and events. One ready event serves for all: a CPU's calls wait, and `resident.py` waits for a GPU."""

from __future__ import annotations

from ctypes import CFUNCTYPE, POINTER, c_bool, c_int, c_void_p

from fusewright.backends.llvm.builder import Value, when
from fusewright.jax.plugin.entries import answer_always, answer_with_field, native, return_always
from fusewright.jax.plugin.records import Failure
from fusewright.jax.plugin.references import drop, lasting

READY = lasting("ready", c_int())


@native("Error_Destroy", error=POINTER(Failure))
def _destroy(args: Value) -> None:
    with when(args.error):
        drop(args.error.object, False)


@native("Event_OnReady", event=c_void_p, callback=CFUNCTYPE(None, c_void_p, c_void_p), argument=c_void_p)
def _on_ready(args: Value) -> None:
    args.callback(None, args.argument)


return_always("Error_ForEachPayload Event_Await Event_Destroy Event_Error")
answer_always("Event_IsReady", c_bool(True))
answer_always("Buffer_ReadyEvent", c_void_p(READY.address))
answer_with_field("Error_Message", Failure.message)
answer_with_field("Error_GetCode", Failure.code)
