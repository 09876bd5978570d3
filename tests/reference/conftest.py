import numpy as np
import pytest

from fusewright.frontend.hlo.parser import parse_module
from fusewright.frontend.source import read_source
from fusewright.ir.graph.dtypes import BY_NUMPY
from fusewright.ir.graph.shapes import Shape
from fusewright.reference.graph import Interpreter
from fusewright.runtime.arguments import Signature


@pytest.fixture
def evaluate():
    """Run `r = OPERATION`, in which each keyword argument is a parameter."""

    def run(operation, *, uses="", ftz=False, **arrays):
        arrays = {name: np.asarray(array) for name, array in arrays.items()}
        parameters = "".join(
            f"{name} = {Shape(BY_NUMPY[array.dtype], array.shape)} parameter({number})\n"
            for number, (name, array) in enumerate(arrays.items())
        )
        module = parse_module(read_source(f"{uses}\nENTRY main {{\n{parameters}r = {operation}\n}}"))
        signature = Signature(module.entry)
        leaves = Interpreter(module, ftz).run(signature.flatten(list(arrays.values())))
        assert [Shape(BY_NUMPY[leaf.dtype], leaf.shape) for leaf in leaves] == [
            leaf.logical() for leaf in module.entry.root.shape.leaves()
        ]
        return signature.unflatten(leaves)

    return run
