"""Runs each native exchange in one process, with no launcher, to show that it suits an MPI library's handles.

The arguments are the vendor that mpi4py must have loaded, and how many bytes to move.
"""

import ctypes
import sys

import numpy as np
from mpi4py import MPI

from fusewright.backends.cpu.exchanges import NativeExchange
from fusewright.runtime.mpi.exchanges import Links
from fusewright.runtime.mpi.team import Team

vendor, size = sys.argv[1], int(sys.argv[2])
assert MPI.get_vendor()[0] == vendor, MPI.get_vendor()
given = np.resize(np.arange(1, 252, dtype=np.uint8), size)
links = Links(Team(MPI.COMM_WORLD))
groups = {
    "collective-permute": ((0, 0),),
    "collective-broadcast": ((0,),),
    "all-gather": ((0,),),
    "all-to-all": ((0,),),
}
exchanges = {opcode: NativeExchange(links.exchange(opcode, each, size), None) for opcode, each in groups.items()}
links.connect()
go_on = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)(lambda table, number, error_code: bool(error_code))
for opcode, exchange in exchanges.items():
    run = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 6)(ctypes.c_size_t.from_address(exchange.address).value)
    made = np.zeros(size, np.uint8)
    status = run(exchange.address, given.ctypes.data, made.ctypes.data, ctypes.cast(go_on, ctypes.c_void_p), None, 0)
    assert status == 0 and np.array_equal(made, given), opcode
print(f"{vendor}, with handles of {MPI._sizeof(MPI.Comm)} bytes, moved {size:,} bytes in each way")
