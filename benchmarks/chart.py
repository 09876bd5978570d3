"""Ratios as bars on a logarithmic axis, in SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape

_ROW, _LABELS, _OCTAVE, _TICKS = 20, 220, 70, (0.5, 1, 2, 4, 8, 16, 32)


def bars(title: str, ratios: Mapping[str, float]) -> str:
    def x(ratio: float) -> float:
        return round(_LABELS + _OCTAVE * math.log2(min(max(ratio, _TICKS[0]), _TICKS[-1]) / _TICKS[0]), 1)

    width, bottom = x(_TICKS[-1]) + 50, _ROW * (len(ratios) + 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 25}" font-family="sans-serif" '
        'font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LABELS}" y="20" font-weight="bold">{escape(title)}</text>',
    ]
    for tick in _TICKS:
        parts.append(f'<path d="M{x(tick)} 32V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        parts.append(f'<text x="{x(tick)}" y="{bottom + 16}" text-anchor="middle">{tick}</text>')
    for row, (name, ratio) in enumerate(ratios.items(), 2):
        (left, right), y = sorted((x(1), x(ratio))), row * _ROW
        parts.append(f'<text x="{_LABELS - 8}" y="{y + 11}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{right - left:.1f}" height="14" fill="#3b75af"/>')
        parts.append(f'<text x="{right + 5}" y="{y + 11}">{ratio:.1f}</text>')
    return "\n".join([*parts, "</svg>", ""])
