"""Lowering: instructions to loops."""
