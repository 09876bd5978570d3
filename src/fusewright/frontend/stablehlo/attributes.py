"""An op's attributes, and checked ways to ask for them. Errors read on from the op's name."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import numpy as np

from fusewright.errors import Error, Place, suggestion
from fusewright.ir.graph.attributes import ConvolutionDims

T = TypeVar("T")

_REQUIRED: Any = object()
_LONGEST_LIST = 1 << 16  # one number in the text can stand for any count of them


class Symbol(NamedTuple):
    """`@name`."""

    name: str
    place: Place


class Entry(NamedTuple):
    value: Any
    place: Place  # of the value, which is how its spelling is found
    is_inherent: bool = True  # else it stood where MLIR lets anyone attach anything


class Attributes:
    """A dictionary, or a record such as `#stablehlo.gather<...>`. It remembers what was asked of it."""

    __slots__ = ("_asked", "_records", "entries")

    def __init__(self, entries: dict[str, Entry] | None = None) -> None:
        self.entries = entries or {}
        self._asked: dict[str, None] = {}
        self._records: dict[Attributes, None] = {}

    def add(self, name: str, entry: Entry) -> None:
        if name in self.entries:
            raise Error(f"the attribute '{name}' is given twice", entry.place)
        self.entries[name] = entry

    def spelling(self, name: str) -> str:
        """The value as it is written, or nothing if there is none."""
        self._asked[name] = None
        source, start, length = self.entries[name].place if name in self.entries else (None, 0, 0)
        return source.text[start : start + length] if source else ""

    def ignore(self, *names: str) -> None:
        self._asked |= dict.fromkeys(names)

    def check_all_read(self) -> None:
        """Refuse an attribute that may have been meant to change the result, and that nothing asked for."""
        for name, entry in self.entries.items():
            if name not in self._asked and "." not in name:
                hint = suggestion(name, [asked for asked in self._asked if asked not in self.entries])
                if hint or entry.is_inherent:
                    raise Error(f"has no attribute '{name}'{hint}", entry.place)
        for record in self._records:
            record.check_all_read()

    def _get(self, name: str, default: Any) -> Any:
        self._asked[name] = None
        if entry := self.entries.get(name):
            return entry.value
        if default is _REQUIRED:
            unread = [given for given in self.entries if given not in self._asked and suggestion(name, [given])]
            raise Error(f"needs the attribute '{name}'" + (f", and has '{unread[0]}'" if unread else ""))
        return default

    def wrong(self, name: str, wanted: str) -> Error:
        return Error(f"needs '{name}' to be {wanted}", self.entries[name].place if name in self.entries else None)

    def of_type(self, name: str, kind: type[T], wanted: str, default: Any = _REQUIRED) -> T:
        value: T = self._get(name, default)
        if type(value) is not kind and value is not default:
            raise self.wrong(name, wanted)
        return value

    def integer(self, name: str, default: Any = _REQUIRED) -> int:
        value: int = self._get(name, default)
        if value is not default and not _is_integer(value):
            raise self.wrong(name, "an integer of 64 bits")
        return value

    def real(self, name: str, default: Any = _REQUIRED) -> float:
        value = self._get(name, default)
        if not (_is_integer(value) or (isinstance(value, float) and np.isfinite(value))):
            raise self.wrong(name, "a finite number")
        return float(value)

    def flag(self, name: str, default: Any = False) -> bool:
        return self.of_type(name, bool, "true or false", default)

    def string(self, name: str, default: Any = _REQUIRED) -> str:
        return self.of_type(name, str, "a string", default)

    def word(self, name: str, choices: tuple[str, ...], default: Any = _REQUIRED) -> str:
        value: str = self._get(name, default)
        if type(value) is not str or value not in choices:
            raise self.wrong(name, f"one of {', '.join(choices)}")
        return value

    def symbol(self, name: str) -> Symbol:
        return self.of_type(name, Symbol, "a function's name, as @name")

    def array(self, name: str) -> np.ndarray:
        return self.of_type(name, np.ndarray, "a tensor's values, as dense<...>")

    def listed(self, name: str, kind: type[T], wanted: str) -> list[T]:
        values = self.of_type(name, list, wanted, [])
        if any(type(value) is not kind for value in values):
            raise self.wrong(name, wanted)
        return values

    def record(self, name: str, default: Any = _REQUIRED) -> Attributes:
        record = self.of_type(name, Attributes, "a record of named values", default)
        if record is not default:
            self._records[record] = None
        return record

    def integers(self, name: str, default: Any = _REQUIRED) -> tuple[int, ...]:
        """Lists, `array<i64: ...>` and the older `dense<...>` are all alike, and truth values count as 0 and 1."""
        value = self._get(name, default)
        return self._integers(name, _as_list(value), "a list of integers") if name in self.entries else tuple(value)

    def rows(self, name: str) -> tuple[tuple[int, ...], ...]:
        wanted = "a table of integers"
        rows = _as_list(self._get(name, []))
        if type(rows) is not list:
            raise self.wrong(name, wanted)
        return tuple(self._integers(name, row, wanted) for row in rows)

    def _integers(self, name: str, values: Any, wanted: str) -> tuple[int, ...]:
        if type(values) is not list or not all(_is_integer(value) or type(value) is bool for value in values):
            raise self.wrong(name, wanted)
        return tuple(map(int, values))

    def convolution_dims(self, name: str) -> ConvolutionDims:
        return self.of_type(name, ConvolutionDims, "labels such as [b, 0, f]x[0, i, o]->[b, 0, f]")


def _is_integer(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**63


def _as_list(value: Any) -> Any:
    if isinstance(value, np.ndarray) and max((value.size, *value.shape)) <= _LONGEST_LIST and value.ndim <= 2:
        return np.atleast_1d(value).tolist()
    return value
