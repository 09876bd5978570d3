"""A damaged module is either still handled, or refused with an Error that says where."""

import random
import re
import struct

import pytest
from spirv.shaders import assembly

from fusewright import spirv
from fusewright.errors import Error

TEXT = assembly("""
    s = 0
    for i in range(n):
        if a[i] > 0:
            continue
        b[i] = twice(a[i])
    if a[-1] > 0:
        s = min(n, 3)
    for i in range(n):
        for j in range(4):
            t[i][j] = b[i] + s
        atomic_add(c[0], 1)
    def twice(x):
        return x + x
""")


def binaries():
    module = spirv.assemble(TEXT)
    yield spirv.write(module)
    spirv.promote_locals(module)
    yield spirv.write(module)


def exercise(module):
    """Everything that a user may do with a module. What validates must transform to something that validates."""
    spirv.disassemble(module)
    spirv.validate(module)
    try:
        spirv.fuse_loops(module, max_registers=50)
        spirv.validate(spirv.read(spirv.write(module)))
    except Error as error:
        pytest.fail(f"a valid module became invalid: {error}")


def damage_binary(data, rng):
    words = list(struct.unpack(f"<{len(data) // 4}I", data))
    starts = [5]
    while starts[-1] < len(words):
        starts.append(starts[-1] + (words[starts[-1]] >> 16))
    at, chosen = rng.randrange(len(words)), rng.randrange(len(starts) - 1)
    instruction = slice(starts[chosen], starts[chosen + 1])
    match rng.randrange(9):
        case 0:
            return data[: rng.randrange(len(data))]
        case 1:
            words[at] ^= 1 << rng.randrange(32)
        case 2:
            words[at] = rng.choice((0, 1, 0xFFFFFFFF, rng.getrandbits(32)))
        case 3:
            del words[instruction]
        case 4:
            place = rng.choice(starts)
            words[place:place] = words[instruction]
        case 5:
            words[instruction.start] = words[instruction.start] & 0xFFFF0000 | rng.randrange(260)
        case _:
            words[at] = rng.randrange(words[3])
    return struct.pack(f"<{len(words)}I", *words)


def damage_text(text, rng):
    pieces = re.split(r"(\s+)", text)
    junk = ("", '"', "=", "%", "!", "!7", "-1", "1e999", "0x", "OpNop", "OpFoo", "\0", "é", "4294967296", "A|B")
    pieces[rng.randrange(0, len(pieces), 2)] = rng.choice(junk if rng.random() < 0.4 else pieces[::2])
    return "".join(pieces)


@pytest.mark.parametrize("data", list(binaries()), ids=["in memory", "in SSA form"])
def test_damaged_binaries(data):
    refused = 0
    for seed in range(400):
        damaged = damage_binary(data, random.Random(seed))
        try:
            module = spirv.read(damaged, "x.spv")
            assert spirv.write(module) == damaged
            exercise(module)
        except Error as error:
            assert re.match(r"x\.spv: at word \d+: ", str(error)), seed
            refused += 1
    assert 200 < refused < 400


def test_damaged_text():
    refused = 0
    for seed in range(300):
        try:
            exercise(spirv.assemble(damage_text(TEXT, random.Random(seed)), "x.spvasm"))
        except Error as error:
            assert re.match(r"x\.spvasm:\d+:\d+: error: ", str(error)), seed
            refused += 1
    assert 150 < refused < 300
