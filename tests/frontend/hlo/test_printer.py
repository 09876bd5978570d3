import numpy as np
import pytest

from fusewright.frontend.hlo.parser import parse_module
from fusewright.frontend.source import read_source
from fusewright.ir.graph.dtypes import BY_NUMPY, F32
from fusewright.ir.graph.instructions import Computation, Instruction
from fusewright.ir.graph.modules import Module
from fusewright.ir.graph.shapes import Shape


def reparsed(*instructions):
    return parse_module(read_source(str(Module("a module", Computation("ENTRY", instructions, instructions[-1])))))


@pytest.mark.parametrize("dtype", BY_NUMPY.values(), ids=str)
def test_constants_keep_every_bit(dtype):
    if dtype.bits <= 16:
        value = np.arange(2**dtype.bits, dtype=f"u{dtype.itemsize}").view(dtype.numpy)
    else:
        value = np.frombuffer(np.random.default_rng(0).bytes(4096 * dtype.itemsize), dtype.numpy)
    value = value.reshape(2, -1)
    constant = Instruction("k", "constant", Shape(dtype, value.shape), (), {"value": value})
    assert reparsed(constant).entry.root.attrs["value"].tobytes() == value.tobytes()


@pytest.mark.parametrize("bits", [0x80000000, 0xFFC00000, 0x7F800001, 0x15AE43FD])  # the last rounds twice through f64
def test_awkward_f32_scalars(bits):
    constant = Instruction("k", "constant", Shape(F32), (), {"value": np.array(bits, np.uint32).view(np.float32)})
    assert reparsed(constant).entry.root.attrs["value"].view(np.uint32) == bits


def test_names_become_legal_and_unique():
    chain = [Instruction("x", "parameter", Shape(F32), (), {"number": 0})]
    for name in ["x", "x.1", "x", "ROOT", "ROOT", "f32", "a b/é", "", "7"]:
        chain.append(Instruction(name, "negate", Shape(F32), (chain[-1],), {}))
    instructions = reparsed(*chain).entry.instructions
    names = [instruction.name for instruction in instructions]
    assert names == ["x", "x.2", "x.1", "x.3", "ROOT", "ROOT.1", "f32", "a_b__", "_", "_7"]
    assert [instruction.operands[0] for instruction in instructions[1:]] == list(instructions[:-1])


def test_metadata_stays_text():
    metadata = {"op_name": '"} \\ \n\r\0 模型 \u2028', "source_line": 3}
    parameter = Instruction("x", "parameter", Shape(F32), (), {"number": 0}, metadata=metadata)
    assert reparsed(parameter).entry.root.metadata == metadata
