"""The reference: HLO evaluated with NumPy, one instruction at a time."""

from fusewright.interpreter.machine import Interpreter

__all__ = ["Interpreter"]
