"""What a program's native entry is given: a table of pointers. Code holds no address of its own."""

from __future__ import annotations

import enum

# A symbol that the loader supplies: for each host call its native function, or null if Python is to be called.
# For an exchange it is the record that `exchanges.ll` describes.
NATIVE_FUNCTIONS = "fusewright_native_functions"
# The status of a run that stopped while MPI had its buffers, which may therefore never be freed or used again.
LENT = -2


class Slot(enum.IntEnum):
    """The table's first entries. The parameters follow, and then the results. `dispatch.ll` fills it in."""

    SHARE = 0  # void(function, argument, count): calls function(argument, n) on up to `count` threads, always for n = 0
    POLL = 1  # i32(table): nonzero if the run is to stop
    CALL_HOST = 2  # i32(number, pointers): nonzero if the run is to stop
    ARENA = 3
    CONSTANTS = 4
    CALLER_MODE = 5  # the caller's flush bits, which the entry notes here
    THREAD_STATE = 6  # these three are the dispatcher's own
    LAST_POLL = 7
    CALLBACK = 8
    BUFFERS = 9
