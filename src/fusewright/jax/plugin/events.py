"""Errors and events. An event is a ticket of the queue, plus one, so that it is never null. None fails.

For a GPU all are ready, and `resident.py` waits.
"""

from __future__ import annotations

from ctypes import POINTER, c_bool, c_int64, c_void_p

from fusewright.backends.llvm.builder import Value, when
from fusewright.jax.plugin import pacing, queue
from fusewright.jax.plugin.entries import answer_with_field, native, return_always
from fusewright.jax.plugin.records import Buffer, Failure
from fusewright.jax.plugin.references import drop

Event = c_int64
READY = 1


@native("Error_Destroy", error=POINTER(Failure))
def _destroy(args: Value) -> None:
    with when(args.error):
        drop(args.error.object, False)


@native("Buffer_ReadyEvent", buffer=POINTER(Buffer), event=Event)
def _of_buffer(args: Value) -> None:
    pacing.note_wanted(args.buffer)
    args.event = READY + args.buffer.ticket


@native("Event_IsReady", event=Event, is_ready=c_bool)
def _is_ready(args: Value) -> None:
    args.is_ready = queue.is_done(args.event - READY)


@native("Event_Await Event_Error", event=Event)
def _await(args: Value) -> None:
    queue.wait_for(args.event - READY)


@native("Event_OnReady", event=Event, callback=queue.Callback, argument=c_void_p)
def _on_ready(args: Value) -> None:
    queue.call_after(args.event - READY, args.callback, args.argument)


return_always("Error_ForEachPayload Event_Destroy")
answer_with_field("Error_Message", Failure.message)
answer_with_field("Error_GetCode", Failure.code)
