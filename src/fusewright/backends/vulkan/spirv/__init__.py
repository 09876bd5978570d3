"""Spells out scheduled kernels in SPIR-V."""
