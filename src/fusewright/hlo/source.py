"""From a path, bytes or a string to a program's text."""

from __future__ import annotations

import codecs
from pathlib import Path

from fusewright.errors import Error, Place, Source

_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_SNIFFED_BYTES = 4096


def read_source(source: str | Path | bytes, name: str | None = None) -> Source:
    """A string is the text itself, and never a path. Files and bytes are UTF-8."""
    if isinstance(source, Path):
        name = name or str(source)
        try:
            source = source.read_bytes()
        except OSError as error:
            raise Error(f"cannot read {name}: {(error.strerror or str(error)).lower()}") from None
    name = name or "<string>"
    if isinstance(source, bytes):
        source = _decode(source, name)
    if not isinstance(source, str):
        raise Error(f"expected a program's text or a Path, but got {type(source).__name__}")
    text = source.removeprefix("\ufeff")
    return Source(name, text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)


def _decode(data: bytes, name: str) -> str:
    start = Place(Source(name, ""), 0)
    head = data[:_SNIFFED_BYTES]
    if any(mark in head for mark in _WIDE_MARKS) or b"H\0l\0o\0M\0" in head:
        raise Error("the file is not UTF-8 text: it looks like UTF-16 or UTF-32; save it as UTF-8", start)
    if any(byte < 9 for byte in head):
        raise Error("the file is binary, perhaps a serialized HloModuleProto; give the HLO as text", start)
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        place = Place(Source(name, data.decode(errors="replace")), len(data[: error.start].decode()))
        raise Error(f"byte {data[error.start]:#04x} is not UTF-8 text; save the file as UTF-8", place) from None
