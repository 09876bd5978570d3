"""Takes every path of the runtime, for the validation layers to watch. `--without-barriers` gives them a fault."""

import functools
import gc
import random
import sys

import numpy as np
from programs import checked, counted_loop, program
from random_programs import Program
from runtime.programs import echo

import fusewright as fw
from fusewright.api.report.timing import time_steps
from fusewright.backends.gpu.command_lists import CommandList
from fusewright.backends.gpu.interface import free_dropped
from fusewright.backends.gpu.script import Command, Copy
from fusewright.backends.vulkan.commands import Recording
from fusewright.backends.vulkan.driver import open_gpu


def dependent_copies():
    gpu, x = open_gpu(0), np.arange(64, dtype=np.uint8)
    arrays = [fw.Client("vulkan").put(x * n) for n in (1, 2, 3)]
    commands = [Command(Copy(64), (n + 1, n), (n + 1,), n) for n in range(2)]
    listed = CommandList(commands, None, [[(n, n + 1)] for n in range(3)])
    gpu.prepare(gpu.load([]), listed)(tuple(array.address for array in arrays))
    gpu.synchronize()


def everything_else():
    client, gpu = fw.Client("vulkan"), open_gpu(0)
    for seed in range(4):
        generated = Program(random.Random(seed))
        checked(generated.text, *generated.args, target="vulkan")
        gpu.memory._trim()

    lines = [f"x{n} = f64[{n + 1}] parameter({n})" for n in range(40)]
    joined = f"c = concatenate({', '.join(f'x{n}' for n in range(40))}), dimensions={{0}}"
    checked(program("\n".join([*lines, joined])), target="vulkan")

    body = "x = get-tuple-element(s), index=1\nf = reverse(x), dimensions={0}\nr = tuple(next, add(x, f))"
    entry = "i = s32[] parameter(0)\nx = s8[90000] parameter(1)\nr = while(tuple(i, x)), condition=test, body=body"
    loop = checked(program(entry, counted_loop("s8[90000]", 5, body)), target="vulkan")
    x = client.put(np.ones(90000, np.int8))
    time_steps(loop._names, functools.partial(loop, 0, x))
    for _ in range(40):
        x = x.copy()

    large = np.arange(3_000_000, dtype=np.int32)
    assert np.array_equal(client.put(large), large)
    for n in range(3):
        client.transfer_to_infeed((np.int32([n] * 3), True))
    client.compile(echo("(s32[3], pred[])"))(3)
    assert [client.transfer_from_outfeed()[0][0] for _ in range(3)] == [0, 1, 2]

    del loop, x
    gc.collect()
    free_dropped()
    gpu.memory._trim()
    gpu._host._trim()


if "--without-barriers" in sys.argv:
    Recording.barrier = lambda _: None
    dependent_copies()
else:
    dependent_copies()
    everything_else()
