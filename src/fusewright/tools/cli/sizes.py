"""Where a command finds the sizes for a program with symbolic ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fusewright.errors import Error
from fusewright.ir.graph.dtypes import TOKEN
from fusewright.ir.graph.shapes import Shape

if TYPE_CHECKING:
    from fusewright.frontend.stablehlo.program import Template

_LISTED_PARAMETERS = 8


def parameter_shapes(template: Template, flag: str | None, arrays: Sequence[Any] | None) -> tuple[Shape, ...]:
    from fusewright.frontend.stablehlo.types import SYMBOLIC, is_symbolic, spell

    symbolic = [value for value in template.parameters if is_symbolic(value.shape)]
    listed = ", ".join(f"{value.name}: {spell(value.shape)}" for value in symbolic[:_LISTED_PARAMETERS])
    listed += ", ..." * (len(symbolic) > _LISTED_PARAMETERS)
    count = sum(value.shape.dims.count(SYMBOLIC) for value in symbolic)
    if flag is not None:
        words = re.split(r"\s*,\s*", flag.strip())
        if len(words) not in (1, count) or not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
            raise Error(f"--sizes takes a number for each ? ({count}, in {listed}) or one for all, but got '{flag}'")
        sizes = map(int, words * (count // len(words)))
        return template.shapes_with(
            [next(sizes) if size == SYMBOLIC else size for size in value.shape.dims] for value in symbolic
        )
    if arrays is None:
        cause = f"the program has symbolic sizes ({listed}); give them with --sizes, or with --input's arrays"
        raise Error(cause, symbolic[0].place)
    leaves = [leaf for value in template.parameters for leaf in value.shape.leaves() if leaf.dtype is not TOKEN]
    if len(arrays) != len(leaves):
        raise Error(f"the program takes {len(leaves)} arrays, but the input holds {len(arrays)}")
    return template.shapes_with(array.shape for array, leaf in zip(arrays, leaves) if is_symbolic(leaf))
