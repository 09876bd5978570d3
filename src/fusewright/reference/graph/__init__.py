"""The reference: HLO evaluated with NumPy, one instruction at a time."""

from fusewright.reference.graph.machine import Interpreter

__all__ = ["Interpreter"]
