"""Fusewright compiles HLO programs to fused native code."""
