"""Handlers of XLA's typed foreign function interface, called from native code."""
