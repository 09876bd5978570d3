"""Functions and globals that know what they refer to, and the modules that are put together from them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

_UNIT_LINES = 500
_MOST_UNITS = 16


class Symbol:
    """One with no definition is found by the linker: at `address`, or else by its name."""

    name: str
    declaration: str
    is_defined = False
    is_interchangeable = False  # with any other of its name
    address: int | None = None

    def uses(self) -> Collection[Symbol]:
        return ()

    def definition(self, linkage: str) -> str:
        raise NotImplementedError


class Definition(Symbol):
    """A function whose text is written already."""

    is_defined = True

    def __init__(self, name: str, header: str, lines: Sequence[str], uses: Collection[Symbol]) -> None:
        self.name, self.declaration = name, f"declare {header}"
        self._text = "\n".join([f"{header} {{", "entry:", *lines, "}", ""])
        self._uses = uses

    def uses(self) -> Collection[Symbol]:
        return self._uses

    def definition(self, linkage: str) -> str:
        return f"define {linkage}{self._text}"


def reachable(roots: Iterable[Symbol]) -> dict[str, Symbol]:
    """By name. As in a linker, a definition takes the place of a declaration."""
    found: dict[str, Symbol] = {}
    waiting = list(roots)
    for symbol in waiting:
        known = found.get(symbol.name)
        if known is None or (symbol.is_defined and not known.is_defined):
            found[symbol.name] = symbol
            waiting += symbol.uses()
        else:
            is_same = known is symbol or symbol.is_interchangeable or not symbol.is_defined
            assert is_same, f"two symbols are named {symbol.name}"
    return found


def module_text(visible: Collection[Symbol], hidden: Iterable[Symbol] = ()) -> str:
    """A module of these and all that they use, which shows the linker only the first."""
    return "\n".join(
        symbol.definition("" if symbol in visible else "internal ") if symbol.is_defined else symbol.declaration
        for symbol in reachable([*visible, *hidden]).values()
    )


def unit_texts(visible: Collection[Symbol], hidden: Iterable[Symbol] = ()) -> list[str]:
    """The same code as modules that can be compiled side by side, largest first.

    They depend on the code alone, and so not on the machine that compiles it.
    """
    symbols = reachable([*visible, *hidden])
    texts = {symbol: symbol.definition("") for symbol in symbols.values() if symbol.is_defined}
    count = min(_MOST_UNITS, sum(text.count("\n") for text in texts.values()) // _UNIT_LINES)
    if count < 2:
        return [module_text(visible, symbols.values())]
    units: list[list[Symbol]] = [[] for _ in range(count)]
    sizes = [0] * count
    for symbol in sorted(texts, key=lambda symbol: -len(texts[symbol])):
        smallest = sizes.index(min(sizes))
        units[smallest].append(symbol)
        sizes[smallest] += len(texts[symbol])

    def text(unit: list[Symbol]) -> str:
        parts = {used.name: symbols[used.name].declaration for symbol in unit for used in symbol.uses()}
        return "\n".join((parts | {symbol.name: texts[symbol] for symbol in unit}).values())

    return sorted(map(text, filter(None, units)), key=len, reverse=True)
