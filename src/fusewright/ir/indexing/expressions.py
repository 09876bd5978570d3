"""Integer expressions: a constant plus multiples of variables, floor quotients and remainders, each with a range."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence


class Var:
    """An integer that lies in [lo, hi]. Two variables are equal only if they are the same object."""

    __slots__ = ("extent", "hi", "index", "lo", "name", "vars")

    def __init__(self, lo: int, hi: int, name: str = "") -> None:
        self.lo = lo
        self.hi = hi
        self.extent = hi - lo + 1
        self.name = name
        self.index = constant(lo) if lo == hi else Index({self: 1}, 0)
        self.vars = self.index.vars or frozenset((self,))

    def __repr__(self) -> str:
        return self.name or f"<{self.lo}..{self.hi}>"


class _Division:
    """What is left of `inner // by` or `inner % by` once simplified. `inner` is never negative."""

    __slots__ = ("_hash", "by", "hi", "inner", "lo", "vars")

    def __init__(self, inner: Index, by: int, lo: int, hi: int) -> None:
        self.inner = inner
        self.by = by
        self.lo = lo
        self.hi = hi
        self.vars = inner.vars
        self._hash = hash((inner, by, type(self) is Div))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.by == other.by and self.inner == other.inner

    def __hash__(self) -> int:
        return self._hash


class Div(_Division):
    __slots__ = ()


class Mod(_Division):
    __slots__ = ()


Atom = Var | Div | Mod


class Index:
    """An immutable sum of multiples of atoms. Its value lies in [lo, hi]."""

    __slots__ = ("const", "hi", "is_linear", "lo", "terms", "vars")

    def __init__(self, terms: dict[Atom, int], const: int) -> None:
        self.terms = terms
        self.const = const
        lo = hi = const
        is_linear = True
        for atom, factor in terms.items():
            if factor > 0:
                lo += factor * atom.lo
                hi += factor * atom.hi
            else:
                lo += factor * atom.hi
                hi += factor * atom.lo
            if type(atom) is not Var:
                is_linear = False
        self.lo: int = lo
        self.hi: int = hi
        self.is_linear = is_linear  # it has no quotient or remainder
        variables = terms if is_linear else [var for atom in terms for var in atom.vars]
        self.vars: frozenset[Var] = frozenset(variables)  # type: ignore[arg-type]

    def __eq__(self, other: object) -> bool:
        return self is other or (type(other) is Index and self.const == other.const and self.terms == other.terms)

    def __hash__(self) -> int:
        atoms = self.vars if self.is_linear else frozenset(self.terms)  # a frozenset keeps its own hash
        return hash((atoms, self.const, self.lo, self.hi))

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other) if other else self
        return total(((self, 1), (other, 1))) if other.terms or not self.is_linear else self + other.const

    __radd__ = __add__

    def __sub__(self, other: Index | int) -> Index:
        return self + -other if isinstance(other, int) else total(((self, 1), (other, -1)))

    def __rsub__(self, other: int) -> Index:
        return total(((self, -1),), other)

    def __mul__(self, factor: int) -> Index:
        return self if factor == 1 and self.is_linear else total(((self, factor),))

    __rmul__ = __mul__

    def __floordiv__(self, by: int) -> Index:
        if by == 1:
            return self
        if self.lo >= 0 and self.hi < by:
            return ZERO
        quotient, rest = self._separate(by)
        if rest.hi < by:
            return quotient
        if found := rest._coarsen(by):
            coarse, _, unit = found
            return quotient + coarse // (by // unit)
        for atom, factor in rest.terms.items():
            if factor == 1 and type(atom) is Div:  # (x // a + y) // b is (x + a y) // (a b)
                others = rest - Index({atom: 1}, 0)
                return quotient + (atom.inner + others * atom.by) // (atom.by * by)
            if factor == 1 and type(atom) is Mod and atom.by % by == 0 and len(rest.terms) == 1 and not rest.const:
                return quotient + atom.inner // by % (atom.by // by)
        return quotient + Index({Div(rest, by, rest.lo // by, rest.hi // by): 1}, 0)

    def __mod__(self, by: int) -> Index:
        if self.lo >= 0 and self.hi < by:
            return self
        _, rest = self._separate(by)
        if rest.hi < by:
            return rest
        if found := rest._coarsen(by):
            coarse, fine, unit = found
            return total(((coarse % (by // unit), unit), (fine, 1)))
        for atom, factor in rest.terms.items():
            if type(atom) is Mod and atom.by * factor % by == 0:  # an inner remainder that this one absorbs
                return total(((rest, 1), (Index({atom: 1}, 0), -factor), (atom.inner, factor))) % by
        return Index({Mod(rest, by, 0, by - 1): 1}, 0)

    def _separate(self, by: int) -> tuple[Index, Index]:
        """A quotient and a rest, whose least value is in [0, by), such that self == by * quotient + rest."""
        whole: dict[Atom, int] = {}
        left: dict[Atom, int] = {}
        least = self.const
        for atom, factor in self.terms.items():
            if factor % by:
                left[atom] = factor
                least += factor * (atom.lo if factor > 0 else atom.hi)
            else:
                whole[atom] = factor // by
        shift = least // by
        return Index(whole, shift), Index(left, self.const - shift * by)

    def _coarsen(self, by: int) -> tuple[Index, Index, int] | None:
        """Write self as unit * coarse + fine, where unit divides `by` and 0 <= fine < unit."""
        for unit in sorted({math.gcd(factor, by) for factor in self.terms.values()} - {1}, reverse=True):
            coarse, fine = self._separate(unit)
            if fine.hi < unit:
                return coarse, fine, unit
        return None

    def substitute(self, values: Mapping[Var, Index]) -> Index:
        """This expression with some variables replaced, simplified afresh."""
        if values.keys().isdisjoint(self.vars):
            return self
        parts = []
        for atom, factor in self.terms.items():
            if isinstance(atom, Var):
                part = values.get(atom, atom.index)
            elif type(atom) is Div:
                part = atom.inner.substitute(values) // atom.by
            else:
                part = atom.inner.substitute(values) % atom.by
            parts.append((part, factor))
        return total(parts, self.const)

    def stride(self, var: Var) -> int | None:
        """How much one step of `var` adds; None if that varies, because `var` is under a division."""
        if var not in self.vars:
            return 0
        if not self.is_linear and any(atom is not var and var in atom.vars for atom in self.terms):
            return None
        return self.terms[var]

    def divisions(self) -> list[Div | Mod]:
        """Every quotient and remainder inside, at any depth."""
        found: list[Div | Mod] = []
        for atom in self.terms:
            if not isinstance(atom, Var):
                found += [atom, *atom.inner.divisions()]
        return found

    def format(self, name: Callable[[Var], str]) -> str:
        parts = []
        for atom, factor in self.terms.items():
            if isinstance(atom, Var):
                text = name(atom)
            else:
                inner = atom.inner.format(name)
                inner = f"({inner})" if " " in inner else inner
                text = f"({inner} {'//' if type(atom) is Div else '%'} {atom.by})"
            parts.append(text if factor == 1 else f"{factor}*{text}")
        if self.const or not parts:
            parts.append(str(self.const))
        return " + ".join(parts).replace("+ -", "- ")

    def __repr__(self) -> str:
        return self.format(repr)


ZERO = Index({}, 0)


def constant(value: int) -> Index:
    return Index({}, value) if value else ZERO


def total(parts: Iterable[tuple[Index, int]], const: int = 0) -> Index:
    """The sum of each expression times its factor, plus `const`."""
    terms: dict[Atom, int] = {}
    part = ZERO
    for part, scale in parts:
        const += part.const * scale
        for atom, factor in part.terms.items():
            if summed := terms.get(atom, 0) + factor * scale:
                terms[atom] = summed
            else:
                terms.pop(atom, None)
    if len(terms) <= 1 and const == part.const and terms == part.terms:  # as it is for any array of one axis
        return part
    if not terms and not const:
        return ZERO
    result = Index(terms, const)
    return result if result.is_linear or len(terms) == 1 else _rejoin_digits(result)


def _rejoin_digits(index: Index) -> Index:
    """Undo a division whose parts are added up again, as when a reshaped array is addressed."""
    for low, factor in index.terms.items():
        if type(low) is not Mod:
            continue
        scale = factor * low.by
        if scale not in index.terms.values():
            continue
        above = low.inner // low.by
        without = [(index, 1), (Index({low: 1}, 0), -factor)]
        if all(index.terms.get(atom) == scale * multiple for atom, multiple in above.terms.items()):
            return total([*without, (above, -scale), (low.inner, factor)])  # c (x // c) + x % c is x
        for high, high_factor in index.terms.items():
            if high_factor == scale and type(high) is Mod and above.terms.items() <= high.inner.terms.items():
                whole = low.inner + (high.inner - above) * low.by  # c (x // c % m) + x % c is x % (c m)
                joined = whole % (low.by * high.by)
                if high not in joined.terms:
                    return total([*without, (Index({high: 1}, 0), -scale), (joined, factor)])
    return index


def linearize(position: Sequence[Index], dims: Sequence[int]) -> Index:
    """The row-major offset of a position."""
    return total(zip(position, _strides(tuple(dims))))


def delinearize(offset: Index, dims: Sequence[int]) -> tuple[Index, ...]:
    """The position at a row-major offset. An offset outside the array goes outside along the first long axis."""
    position = []
    leading = True
    for size, stride in zip(dims, _strides(tuple(dims))):
        if size == 1:
            position.append(ZERO)
        else:
            position.append(offset // stride if leading else offset // stride % size)
            leading = False
    return tuple(position)


@functools.lru_cache(maxsize=1 << 10)
def _strides(dims: tuple[int, ...]) -> Sequence[int]:
    strides = [1] * len(dims)
    for axis in range(len(dims) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * dims[axis]
    return strides
