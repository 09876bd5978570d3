"""A report as one HTML file. The program's names reach the page as JSON, which its scripts turn into text nodes."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import string
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fusewright.api.report.records import Listing

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("basics.js", "layout.js", "graph.js", "tables.js", "details.js", "main.js")


def write_page(report: dict[str, Any], listings: Sequence[Listing]) -> str:
    numbers: dict[str, int] = {}  # equal kernels have one copy of their code
    steps = [{key: numbers.setdefault(text, len(numbers)) for key, text in asdict(each).items()} for each in listings]
    data = json.dumps({"report": report, "listings": steps, "texts": list(numbers)}, separators=(",", ":"))
    script = "".join(map(asset, _SCRIPTS))
    return string.Template(asset("page.html")).substitute(
        title=html.escape(report["name"]).encode("ascii", "xmlcharrefreplace").decode(),
        style=asset("page.css"),
        data=data.replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")
