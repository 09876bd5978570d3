"""Kernels and steps evaluated with NumPy, scheduled or not, so that each level can be run with no code generator."""

from fusewright.reference.program.steps import run_program

__all__ = ["run_program"]
