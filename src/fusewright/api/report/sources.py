"""The Python lines that instructions came from."""

from __future__ import annotations

import linecache
import os
from typing import Any

from fusewright.api.report.records import SourceLine
from fusewright.ir.graph.instructions import Instruction

_LONGEST_TEXT = 160


class Sources:
    def __init__(self) -> None:
        self._lines: dict[tuple[Any, Any], SourceLine] = {}
        self._is_python: dict[str, bool] = {}

    def own(self, instruction: Instruction) -> SourceLine | None:
        """The innermost line that is not an installed package's, if there is one."""
        return self._line(instruction, "caller") or self._line(instruction, "source")

    def in_library(self, instruction: Instruction) -> SourceLine | None:
        return self._line(instruction, "caller") and self._line(instruction, "source")

    def _line(self, instruction: Instruction, prefix: str) -> SourceLine | None:
        metadata = instruction.metadata or {}
        file, line = metadata.get(f"{prefix}_file"), metadata.get(f"{prefix}_line", 0)
        if not file or not isinstance(file, str) or not isinstance(line, int):
            return None
        if (file, line) not in self._lines:
            self._lines[file, line] = SourceLine(file, line, self._text(file, line))
        return self._lines[file, line]

    def _text(self, file: str, line: int) -> str:
        """A program may name any file at all, and only Python source belongs in a report that is passed around."""
        if file not in self._is_python:
            self._is_python[file] = file.endswith(".py") and os.path.isfile(file)
            if self._is_python[file]:
                linecache.checkcache(file)
        return linecache.getline(file, line).strip()[:_LONGEST_TEXT] if self._is_python[file] else ""
