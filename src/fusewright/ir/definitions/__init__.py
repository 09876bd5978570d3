"""Ops that the specification does not pin down, defined once by others, for the interpreter and the compiler alike.

They are the stateful random numbers, a scan that may be regrouped, and the custom calls that JAX leaves to its runtime.
"""

from fusewright.ir.definitions.substitution import define, with_fixed_draws
from fusewright.ir.definitions.targets import DEFINITIONS

__all__ = ["DEFINITIONS", "define", "with_fixed_draws"]
