"""Ops that the specification does not pin down, defined once by others, for the interpreter and the compiler alike.

They are the stateful random numbers, and the custom calls that JAX leaves to its own runtime.
"""

from fusewright.ir.definitions.substitution import define, with_fixed_draws
from fusewright.ir.definitions.targets import DEFINITIONS

__all__ = ["DEFINITIONS", "define", "with_fixed_draws"]
