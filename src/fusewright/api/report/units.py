"""Measurements in words."""

from __future__ import annotations


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"
