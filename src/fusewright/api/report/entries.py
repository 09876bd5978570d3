"""What a journal knows of one of a script's programs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from fusewright.api.report.report import Report


@dataclass(eq=False)
class Entry:
    """A program, however often it was compiled."""

    name: str
    explain: Callable[[], Report]
    compilations: int = 0
    compiling_seconds: float = 0
    calls: int = 0
    running_seconds: float = 0
    runs: list[np.ndarray] = field(default_factory=list)  # the `Spans.totals` of each of the first few calls
