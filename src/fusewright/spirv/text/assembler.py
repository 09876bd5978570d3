"""Assembly text to a module."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from re import Match

from fusewright.errors import Error, Place, Source, suggestion
from fusewright.spirv.binary import MAX_INSTRUCTION_WORDS, Decoder, string_words
from fusewright.spirv.grammar import OPCODES, WORD_TYPES, Entry, Expected, NumberType, Table
from fusewright.spirv.module import MAX_BOUND, Module
from fusewright.spirv.text.numbers import parse_number

_TOKEN = re.compile(r';[^\n]*|("(?:[^"\\]|\\.)*"|[^\s;"]+|")', re.DOTALL)
_OPCODE = re.compile(r"Op[A-Z]")
_ID = re.compile(r"%\w+", re.ASCII)
_NUMERIC_ID = re.compile(r"%[1-9][0-9]{0,9}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_STATED_BOUND = re.compile(r"^[ \t]*;[ \t]*Bound:[ \t]*([0-9]{1,9})\b", re.MULTILINE)
_STATED_VERSION = re.compile(r"^[ \t]*;[ \t]*Version:[ \t]*([0-9]{1,3})\.([0-9]{1,3})\s*$", re.MULTILINE)
_WORD = WORD_TYPES["integer"]

Token = Match[str]


def assemble(
    text: str, name: str = "<text>", *, version: tuple[int, int] | None = None, preserve_numeric_ids: bool = False
) -> Module:
    """Parse assembly. The version is by default that of an opening `; Version:` comment, or else the newest.

    Ids are numbered as they first appear. Numeric ones are preserved on request, and wherever the text has raw
    words, any of which may be an id.
    """
    return _Assembler(Source(name, text), preserve_numeric_ids).run(version)


class _Assembler:
    def __init__(self, source: Source, preserve_numeric_ids: bool) -> None:
        self.source = source
        self.module = Module(name=source.name)
        self.decoder = Decoder(self.module)
        self.tokens = [token for token in _TOKEN.finditer(source.text) if token[1]]
        self.header = source.text[: self.tokens[0].start()] if self.tokens else source.text
        self.has_raw_words = any(token[0][0] == "!" for token in self.tokens)
        preserves = preserve_numeric_ids or self.has_raw_words
        numeric = [token[0] for token in self.tokens if preserves and _NUMERIC_ID.fullmatch(token[0])]
        self.ids = {name: int(name[1:]) for name in numeric if int(name[1:]) < 0xFFFFFFFF}
        self.taken = set(self.ids.values())
        self.last_id = 0

    def run(self, version: tuple[int, int] | None) -> Module:
        self.module.version = version or self.stated_version() or self.module.version
        statements = list(self.statements())
        hidden = {result for tokens in statements for result in self.possible_results(tokens)}
        self.taken |= hidden
        for tokens in statements:
            is_raw = tokens[0][0].startswith("!")
            words = [word for token in tokens for word in self.untyped(token)] if is_raw else self.instruction(tokens)
            self.decoder.add(words, self.place(tokens[0]))
        if self.has_raw_words and (stated := _STATED_BOUND.search(self.header)):
            hidden = {int(stated[1]) - 1}
        self.module.bound = max((0, *hidden, *self.ids.values())) + 1
        return self.decoder.finish()

    def stated_version(self) -> tuple[int, int] | None:
        stated = _STATED_VERSION.search(self.header)
        if stated is None:
            return None
        if int(stated[1]) != 1 or int(stated[2]) > 6:
            place = Place(self.source, stated.start(1), stated.end(2) - stated.start(1))
            raise Error(f"version {stated[1]}.{stated[2]} is none of SPIR-V 1.0 to 1.6", place)
        return 1, int(stated[2])

    def possible_results(self, tokens: Sequence[Token]) -> list[int]:
        """The ids that an instruction of raw words may define, although the text never names them."""
        raw = [token for token in tokens[1:3] if token[0][0] == "!"] if tokens[0][0][0] == "!" else []
        return [word for token in raw for word in self.untyped(token) if word < MAX_BOUND]

    def statements(self) -> Iterator[Sequence[Token]]:
        """An instruction starts at `%name =`, at an opcode that has no result, or at a `!` that starts a line."""
        tokens, start = self.tokens, 0
        for position in range(1, len(tokens)):
            token, previous = tokens[position], tokens[position - 1]
            if (
                (position + 1 < len(tokens) and tokens[position + 1][0] == "=")
                or (_OPCODE.match(token[0]) and previous[0] != "=")
                or (token[0][0] == "!" and "\n" in self.source.text[previous.end() : token.start()])
            ):
                yield tokens[start:position]
                start = position
        if tokens:
            yield tokens[start:]

    def instruction(self, tokens: Sequence[Token]) -> list[int]:
        result = None
        if len(tokens) > 1 and tokens[1][0] == "=":
            if len(tokens) == 2:
                raise self.error("expected an opcode after '='", tokens[1])
            result, tokens = tokens[0], tokens[2:]
        head, *rest = tokens
        opcode = self.entry(OPCODES, head[0], "opcode", head)
        if opcode.has_result != (result is not None):
            cause = f"needs a result, as in '%name = {head[0]}'" if opcode.has_result else "has no result"
            raise self.error(f"{head[0]} {cause}", head)
        words = [opcode.value]
        if opcode.has_type:
            if not rest:
                raise self.error(f"{head[0]} lacks its result type", head)
            words.append(self.id(rest.pop(0)))
        if result:
            words.append(self.id(result))
        words += self.operands(opcode, words[1] if opcode.has_type else 0, rest, head)
        if len(words) > MAX_INSTRUCTION_WORDS:
            raise self.error(f"{head[0]} takes more than {MAX_INSTRUCTION_WORDS} words", head)
        words[0] |= len(words) << 16
        return words

    def operands(self, opcode: Entry, type_id: int, tokens: Sequence[Token], head: Token) -> list[int]:
        words: list[int] = []
        expected, context = Expected(opcode), self.decoder.context
        for position, token in enumerate(tokens):
            if token[0].startswith("!"):  # after a raw word the grammar no longer says what comes next
                return words + [word for later in tokens[position:] for word in self.untyped(later)]
            kind = expected.take()
            if kind is None:
                raise self.error(f"expected the next instruction after {head[0]}, but found '{token[0]}'", token)
            if kind == "id":
                words.append(self.id(token))
            elif kind == "string":
                words += self.string(token)
            elif kind == "number":
                number = context.number_type(type_id, words)
                if number is None:
                    raise self.error(f"the type of this literal of {head[0]} is not an integer or a float", token)
                words += self.number(token[0], number, token)
            elif (table := context.table(kind, words)) is None or (
                token[0].isdecimal() and context.takes_any_number(kind, words)
            ):
                words += self.number(token[0], WORD_TYPES.get(kind, _WORD), token)
            else:
                names = token[0].split("|") if table.is_mask else ["Op" * (kind == "opcode") + token[0]]
                what = "extended instruction" if kind == "extended" else kind
                words.append(sum({self.entry(table, name, what, token).value for name in names}))
                expected.follow(kind, table.explain(words[-1]) or ())
        if expected.missing:
            raise self.error(f"{head[0]} ends where an operand ({expected.missing}) is expected", head)
        return words

    def entry(self, table: Table, name: str, what: str, token: Token) -> Entry:
        if name not in table.by_name:
            raise self.error(f"unknown {what} '{name}'{suggestion(name, table.by_name)}", token)
        return table.by_name[name]

    def id(self, token: Token) -> int:
        name = token[0]
        if name not in self.ids:
            if not _ID.fullmatch(name):
                raise self.error(f"expected an id such as %name, but found '{name}'", token)
            self.last_id += 1
            while self.last_id in self.taken:
                self.last_id += 1
            self.ids[name] = self.last_id
        return self.ids[name]

    def string(self, token: Token) -> Sequence[int]:
        text = token[0]
        if text == '"':
            raise self.error("this string has no closing quote", token)
        if not text.startswith('"'):
            raise self.error(f"expected a quoted string, but found '{text}'", token)
        if "\0" in text:
            raise self.error("a string cannot hold a zero byte", token)
        return string_words(_ESCAPE.sub(r"\1", text[1:-1]))

    def number(self, text: str, number: NumberType, token: Token) -> list[int]:
        try:
            return parse_number(text, number)
        except ValueError as error:
            raise self.error(str(error), token) from None

    def untyped(self, token: Token) -> Sequence[int]:
        if token[0].startswith("%"):
            return [self.id(token)]
        return self.string(token) if token[0].startswith('"') else self.number(token[0].removeprefix("!"), _WORD, token)

    def place(self, token: Token) -> Place:
        return Place(self.source, token.start(), len(token[0]))

    def error(self, cause: str, token: Token) -> Error:
        return Error(cause, self.place(token))
