"""One page for a whole script: its programs by the time that they took, each linked to its report."""

from __future__ import annotations

import html
import re
import string
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fusewright.api.report.entries import Entry
from fusewright.api.report.page import asset
from fusewright.api.report.report import Report
from fusewright.api.report.timing import with_times
from fusewright.api.report.units import duration
from fusewright.errors import Error

_LONGEST_NAME = 60
_OFTEN = 10  # so many compilations under one name are worth pointing out


class _Row(NamedTuple):
    entry: Entry
    link: str
    hottest: str


def write_pages(folder: Path, entries: Sequence[Entry], seconds: float) -> Path:
    """`seconds` is how long the script ran, from its first compilation."""
    ranked = sorted(entries, key=_seconds, reverse=True)
    rows = [_write_report(folder, number, entry) for number, entry in enumerate(ranked, 1)]
    running, compiling = (sum(getattr(e, f"{part}_seconds") for e in entries) for part in ("running", "compiling"))
    figures = {
        "running": duration(running),
        "compiling": duration(compiling),
        "everything else": duration(max(seconds - running - compiling, 0)),
        "programs": f"{len(entries):,}",
        "calls": f"{sum(entry.calls for entry in entries):,}",
    }
    page = string.Template(asset("index.html")).substitute(
        title=_text(Path(sys.argv[0]).name if sys.argv and sys.argv[0] not in ("", "-c") else "A script"),
        style=asset("page.css"),
        figures="".join(f"<div><dt>{name}</dt><dd>{value}</dd></div>" for name, value in figures.items()),
        advice=_advice(entries),
        rows="\n".join(_cells(row, running + compiling) for row in rows),
    )
    (index := folder / "index.html").write_text(page, encoding="utf-8")
    return index


def _seconds(entry: Entry) -> float:
    return entry.running_seconds + entry.compiling_seconds


def _write_report(folder: Path, number: int, entry: Entry) -> _Row:
    try:
        report = with_times(entry.explain(), entry.runs, None) if entry.runs else entry.explain()
        page = report.to_html()
    except Error as error:  # such as a custom call's, whose function has since been replaced
        return _Row(entry, _text(entry.name), _text(f"no report: {error.cause}"))
    file = f"program-{number}-{re.sub(r'[^A-Za-z0-9_]', '_', entry.name[:_LONGEST_NAME])}.html"
    (folder / file).write_text(page, encoding="utf-8")
    return _Row(entry, f'<a class="link" href="{file}">{_text(entry.name)}</a>', _hottest(report))


def _hottest(report: Report) -> str:
    if (step := max(report.steps, key=lambda step: step.timing.seconds if step.timing else 0, default=None)) is None:
        return ""
    share = f" ({step.timing.share:.0%})" if step.timing else ""
    lines = "".join(f' <span class="dim">{_text(f"{Path(x.file).name}:{x.line}")}</span>' for x in step.sources[:1])
    return f"{_text(step.name)}{share}{lines}"


def _cells(row: _Row, total: float) -> str:
    entry = row.entry
    numbers = (
        f"{_seconds(entry) / total:.1%}",
        duration(entry.running_seconds),
        f"{entry.calls:,}",
        duration(entry.running_seconds / entry.calls) if entry.calls else "",
        duration(entry.compiling_seconds),
        f"{entry.compilations:,}",
    )
    figures = "".join(f'<td class="right">{number}</td>' for number in numbers)
    return f"<tr><td>{row.link}</td>{figures}<td>{row.hottest}</td></tr>"


def _advice(entries: Sequence[Entry]) -> str:
    counts: Counter[str] = Counter()
    for entry in entries:
        counts[entry.name] += entry.compilations
    often = ", ".join(f"{_text(name)} {count:,} times" for name, count in counts.most_common(3) if count >= _OFTEN)
    cause = "JAX compiles again for each new shape or static argument, and for each new function, such as a lambda."
    return f'<p class="reason">Compiled often: {often}. {cause}</p>' if often else ""


def _text(text: str) -> str:
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()
