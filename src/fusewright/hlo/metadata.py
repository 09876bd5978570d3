"""An instruction's `metadata`, and the tables of stack frames that it may point into."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fusewright.hlo.scanner import GAP, NAME, STRING, Scanner, quote, token, unquote

Metadata = dict[str, str | int]

_FIELD = token(rf"(?:,{GAP})?({NAME}){GAP}={GAP}(?:({STRING})|(-?[0-9]{{1,18}})(?![\w.]))?")
_TABLE = token(rf"(FileNames|FunctionNames|FileLocations|StackFrames)(?![\w.\-])(?!{GAP}[{{(=])")
_ROW = token(r"([0-9]{1,18})")


def read_fields(scanner: Scanner) -> Metadata:
    """`{key=value ...}`. Strings and integers are kept."""
    scanner.expect("{")
    fields: Metadata = {}
    while field := _FIELD.match(scanner.text, scanner.position):
        key, string, number = field.groups()
        if string is None and number is None and "\n" in field[0]:
            break  # the next instruction, after a brace that was left open
        scanner.position = field.end()
        if string is not None:
            fields[key] = unquote(string)
        elif number is not None:
            fields[key] = int(number)
        elif scanner.text.startswith('"', scanner.position):
            raise scanner.unexpected("a string")
        else:
            scanner.opaque()
    scanner.expect("}", "'}' to close the metadata")
    return fields


def read_stack_frames(scanner: Scanner) -> dict[int, Metadata]:
    """The file and line of each frame in the tables that follow a module's header."""
    tables: dict[str, dict[Any, Any]] = {"FileNames": {}, "FunctionNames": {}, "FileLocations": {}, "StackFrames": {}}
    while table := scanner.match(_TABLE):
        while row := scanner.match(_ROW):
            tables[table[1]][int(row[1])] = scanner.string() if table[1].endswith("Names") else read_fields(scanner)
    frames: dict[int, Metadata] = {}
    for number, frame in tables["StackFrames"].items():
        location = tables["FileLocations"].get(frame.get("file_location_id"), {})
        if file := tables["FileNames"].get(location.get("file_name_id")):
            frames[number] = {"source_file": file, "source_line": location.get("line", 0)}
    return frames


def read_metadata(scanner: Scanner, frames: Mapping[int, Metadata]) -> Metadata:
    """A known `stack_frame_id` is replaced by its file and line, so that the tables need not be kept."""
    fields = read_fields(scanner)
    number = fields.get("stack_frame_id")
    if isinstance(number, int) and number in frames:
        del fields["stack_frame_id"]
        fields.update(frames[number])
    return fields


def write_metadata(metadata: Mapping[str, str | int]) -> str:
    fields = (f"{key}={quote(value) if isinstance(value, str) else value}" for key, value in metadata.items())
    return f"{{{' '.join(fields)}}}"
