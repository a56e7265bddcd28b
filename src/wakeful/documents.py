"""Text and YAML files as people save them, with each fault reported by file and line."""

import codecs
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

from wakeful.errors import Problem, ProjectError
from wakeful.names import quoted, unknown

LARGEST_FILE = 2_000_000
DEEPEST_NESTING = 40
MOST_VALUES = 50_000

T = TypeVar("T")
_Place = tuple[str | int, ...]

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_ENCODINGS = (
    (re.compile(b"|".join((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE))), "utf-32"),
    (re.compile(b"|".join((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))), "utf-16"),
    (re.compile(rb"([^\0]\0){2}"), "utf-16-le"),
    (re.compile(rb"(\0[^\0]){2}"), "utf-16-be"),
)


def _fault(file: str, line: int | None, message: str) -> ProjectError:
    return ProjectError([Problem(file, line, message)])


def read_text(path: Path, shown_as: str, *, largest: int = LARGEST_FILE) -> str:
    """A file's text, without a byte-order mark and with `\\n` ending its lines."""
    try:
        if path.exists() and not path.is_file():
            raise _fault(shown_as, None, "this is not a regular file")
        with path.open("rb") as file:
            data = file.read(largest + 1)
    except OSError as error:
        raise _fault(shown_as, None, f"the file cannot be read: {error.strerror}") from None
    if len(data) > largest:
        raise _fault(shown_as, None, f"the file is larger than {largest // 10**6} MB")
    encoding = next((name for start, name in _ENCODINGS if start.match(data)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        message = f"this is not {encoding.upper()} text; save the file as UTF-8"
        raise _fault(shown_as, line, message) from None
    return re.sub(r"\r\n?", "\n", text.lstrip("\ufeff"))


@dataclass(frozen=True)
class Document:
    """A YAML file's value, made of JSON's types only, and the line that each part is on."""

    file: str
    value: Any
    _lines: Mapping[_Place, int]

    def line(self, *path: str | int) -> int:
        """The line of the key or list item at `path`, or of the nearest one that holds it."""
        return self._lines[self._written(path)]

    def validate(self, type_: type[T], **extra: object) -> T:
        """The value as a `type_`, or a ProjectError with every fault.

        `extra` fills fields that the file itself may not set. An empty file has no keys.
        """
        value = {} if self.value is None else self.value
        problems = []
        if extra and isinstance(value, dict):
            problems = [
                Problem(self.file, self.line(key), f'"{key}" cannot be set here; remove it')
                for key in extra
                if key in value
            ]
            value = {**value, **extra}
        try:
            result: T = _adapter(type_).validate_python(value)  # type: ignore[arg-type]
        except ValidationError as error:
            problems += self._explain(error.errors(), type_, tuple(extra))
        if problems:
            raise ProjectError(sorted(dict.fromkeys(problems), key=lambda fault: fault.line or 0))
        return result

    def _written(self, path: Sequence[str | int]) -> _Place:
        # Steps that the file lacks are skipped: a union's branch, or the index of a lone item.
        place: _Place = ()
        for step in path:
            if (*place, step) in self._lines:
                place = (*place, step)
        return place

    def _explain(
        self, errors: list[ErrorDetails], type_: object, hidden: tuple[str, ...]
    ) -> Iterator[Problem]:
        placed = [(self._written(error["loc"]), error) for error in errors]
        entered = {place[:-1] for place, _ in placed if place}
        entered |= {place for place, error in placed if error["type"] == "missing"}
        for place, error in placed:
            if error["type"] in _EXPECTED and place in entered:
                continue  # Another branch of a union fits the value better.
            message = _wording(error, type_, hidden)
            # A rule about several keys is reported at the one that it begins with.
            if error["type"] == "value_error" and (key := re.match(r'"(\w+)"', message)):
                place = (*place, key[1])
            from_caller = error["loc"] and error["loc"][0] in hidden
            yield Problem(self.file, None if from_caller else self.line(*place), message)


_adapter = lru_cache(maxsize=64)(TypeAdapter)

_EXPECTED = {
    kind: words
    for words, kinds in {
        "text": "string_type",
        "a whole number": "int_type int_parsing int_from_float",
        "a number": "float_type float_parsing",
        "true or false": "bool_type bool_parsing",
        "a list": "list_type tuple_type set_type frozen_set_type",
        'keys with values, like "key: value"': "dict_type model_type model_attributes_type",
    }.items()
    for kind in kinds.split()
}


def _wording(error: ErrorDetails, type_: object, hidden: tuple[str, ...]) -> str:
    kind, path, given = error["type"], error["loc"], error["input"]
    context = error.get("ctx", {})
    key = next((step for step in reversed(path) if isinstance(step, str)), None)
    subject = "the top level" if key is None else quoted(key)
    if path and isinstance(path[-1], int):
        subject = f"each item of {subject}"
    match kind, given:
        case "value_error", _:
            return str(context["error"])
        case "extra_forbidden", _:
            return _unknown_key(type_, path, hidden)
        case "missing", _:
            return f"the key {subject} is missing"
        case _, None:
            return f"{subject} has no value; give it one or remove it"
        case "string_type", dict() if len(given) == 1:
            ((left, right),) = given.items()
            if left in ("agent", "team", "user"):
                return f"write the scope as {quoted(f'{left}/{right}')}, with a slash"
            return f'{subject} must be text; put it in quotes if it has a ":" or a "{{"'
        case "string_type", bool() | int() | float():
            return f"{subject} must be text; put it in quotes"
        case "int_type" | "float_type", str() if not isinstance(_plain(given), str):
            return f"{subject} must be {_EXPECTED[kind]}; write it without quotes"
        case "literal_error", _:
            choices = re.findall(r"'(.*?)'", context["expected"])
            return unknown(f"{subject} value", str(given), choices)
        case _ if kind in _EXPECTED:
            shapes: dict[type, str] = {dict: "keys with values", list: "a list"}
            found = shapes.get(type(given)) or quoted(str(given))
            return f"{subject} must be {_EXPECTED[kind]}, not {found}"
        case "greater_than", _:
            return f"{subject} must be more than {context['gt']}"
    return f"{subject} {re.sub(r'^[A-Z][a-z]+ should', 'must', error['msg'])}"


def _fields(annotation: object) -> dict[str, object]:
    """The keys that a value of this type may have, looking through lists and unions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        declared = annotation.model_fields.items()
        return {field.alias or name: field.annotation for name, field in declared}
    return {key: kind for inner in get_args(annotation) for key, kind in _fields(inner).items()}


def _unknown_key(type_: object, path: _Place, hidden: tuple[str, ...]) -> str:
    fields = {key: kind for key, kind in _fields(type_).items() if key not in hidden}
    for step in path[:-1]:
        if isinstance(step, str) and step in fields:
            fields = _fields(fields[step])
    key = str(path[-1])
    for parent, kind in fields.items():
        if key in _fields(kind):
            return f'unknown key {quoted(key)} here; indent it under "{parent}"'
    return unknown("key", key, fields)


def parse_yaml(text: str, file: str, first_line: int = 1) -> Document:
    """Read one YAML 1.2 document that starts on `first_line` of `file`."""
    builder = _Builder(text, file, first_line)
    try:
        value = builder.document()
    except ReaderError as error:
        line = first_line + text.count("\n", 0, error.position)
        message = f"the control character U+{error.character:04X} is not allowed; remove it"
        raise _fault(file, line, message) from None
    except MarkedYAMLError as error:
        # What was left open is found only later, so the fault is where it began.
        left_open = re.search("flow|quoted scalar|simple key", error.context or "")
        mark = error.context_mark if left_open else error.problem_mark
        raise builder.fault(mark, _syntax_advice(error, text)) from None
    except (ValueError, OverflowError, AssertionError) as error:  # from an escape or a directive
        raise builder.fault(builder.yaml.reader, f"this is not valid YAML: {error}") from None
    if builder.duplicates:
        raise ProjectError(builder.duplicates)
    return Document(file, value, builder.lines)


_QUOTE_STAR = 'a value that starts with "*" must be in quotes, like "*/5 * * * *"'
_QUOTE_TEMPLATE = 'a value with "{{" must be in quotes here, like "{{ agent }}"'
_SYNTAX_ADVICE = (
    (r"character '\\t'", "YAML does not allow a tab here; use spaces"),
    (r"scanning an alias", _QUOTE_STAR),
    (r"character '(.)' that cannot start", r'a value that starts with "\1" must be in quotes'),
    (r"unknown escape|escape sequence", "put a value with backslashes in 'single quotes'"),
    (r"quoted scalar", "a quote that opens here is never closed"),
    (r"flow sequence", 'this list needs commas between its items and a closing "]"'),
    (r"flow mapping", 'these keys need commas between them and a closing "}"'),
    (r"simple key", 'this line needs the form "key: value", with a space after the colon'),
    (r"mapping values are not", 'check the indentation, or put a value with ": " in quotes'),
    (r"found '<scalar>'", "text follows a closing quote or bracket; quote the whole value"),
    (r"expected <block end>", "this line is not indented like the others of its block"),
)


def _syntax_advice(error: MarkedYAMLError, text: str) -> str:
    said = f"{error.context or ''} {error.problem}".strip()
    lines = text.split("\n")[: error.problem_mark.line + 1]
    if lines[-1].startswith("```"):
        return "remove this Markdown fence; the keys stand without one"
    if any(":\xa0" in line for line in lines[-2:]):
        return "a colon here or just above is followed by a no-break space; use a plain one"
    if "flow" in said and "{{" in lines[-1]:
        return _QUOTE_TEMPLATE
    if "mapping values" in said and (tight := re.match(r"[ -]*(\w+):\S", ["", *lines][-2])):
        return f'the line above needs a space after "{tight[1]}:"'
    for pattern, advice in _SYNTAX_ADVICE:
        if found := re.search(pattern, said):
            return found.expand(advice)
    return f"this is not valid YAML: {error.problem}"


class _TabScanner(Scanner):
    """YAML 1.2 forbids tabs only as indentation; the library refuses them between words too."""

    def scan_to_next_token(self) -> None:
        reader = self.reader
        super().scan_to_next_token()
        while reader.peek() == "\t":
            before = reader.buffer[reader.pointer - reader.column : reader.pointer]
            blanks = 1
            while reader.peek(blanks) in " \t":
                blanks += 1
            if not before.strip() and reader.peek(blanks) not in "#\n\0":
                return
            reader.forward(blanks)
            super().scan_to_next_token()


class _Builder:
    """Makes a value from the parser's events, so that limits hold before anything is expanded."""

    def __init__(self, text: str, file: str, first_line: int) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Scanner = _TabScanner
        self.lines: dict[_Place, int] = {(): first_line}
        self.duplicates: list[Problem] = []
        self._events: Iterator[Any] = self.yaml.parse(text)
        self._file, self._first_line = file, first_line
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, size and height
        self._size = self._deepest = 0

    def fault(self, mark: Any, message: str) -> ProjectError:
        return _fault(self._file, self._first_line + mark.line, message)

    def document(self) -> Any:
        value = None
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                another = self._value(event, ())
                if value is not None and another is not None:
                    message = 'a second YAML document starts here; remove the "---" above it'
                    raise self.fault(event.start_mark, message)
                value = value if another is None else another
        return value

    def _value(self, event: Any, place: _Place) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.fault(event.start_mark, f"{_QUOTE_STAR}, or name an earlier anchor")
            value, size, height = self._anchors[event.anchor]
            self._grow(event, size, len(place) + height)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.fault(event.start_mark, 'a value that starts with "!" must be in quotes')
        size, deepest, self._deepest = self._size, self._deepest, 0
        self._grow(event, 1 + len(getattr(event, "value", "")) // 100, len(place))
        if isinstance(event, events.ScalarEvent):
            value = _text(event.value) if event.style or event.tag else _plain(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            value = self._list(place)
        else:
            value = self._mapping(place)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size, self._deepest - len(place)
        self._deepest = max(self._deepest, deepest)
        return value

    def _grow(self, event: Any, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > DEEPEST_NESTING:
            raise self.fault(event.start_mark, f"values may nest {DEEPEST_NESTING} deep at most")
        if self._size > MOST_VALUES:
            message = f"a file may hold {MOST_VALUES:,} values at most, with its aliases expanded"
            raise self.fault(event.start_mark, message)

    def _list(self, place: _Place) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self._events), events.SequenceEndEvent):
            self.lines[*place, len(items)] = self._first_line + event.start_mark.line
            items.append(self._value(event, (*place, len(items))))
        return items

    def _mapping(self, place: _Place) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := next(self._events), events.MappingEndEvent):
            if isinstance(event, events.MappingStartEvent):
                raise self.fault(event.start_mark, _QUOTE_TEMPLATE)
            if not isinstance(event, events.ScalarEvent):
                raise self.fault(event.start_mark, "a key must be text; put the value in quotes")
            key, line = _text(event.value), self._first_line + event.start_mark.line
            if key.startswith("\xa0"):
                raise self.fault(event.start_mark, "indent with plain spaces, not no-break spaces")
            if key in entries:
                message = f"the key {quoted(key)} is already set on line {self.lines[*place, key]}"
                self.duplicates.append(Problem(self._file, line, message))
            self.lines[*place, key] = line
            value = self._value(next(self._events), (*place, key))
            if key != "<<" or event.style:
                entries[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self.fault(event.start_mark, '"<<" can merge only keys with values')
                merged = source | merged
        return merged | entries


def _text(written: str) -> str:
    # JSON writes a character beyond U+FFFF as two escapes. One of the two alone is an error.
    return written.encode("utf-16", "surrogatepass").decode("utf-16")


def _plain(written: str) -> object:
    """YAML 1.2's core schema, as far as JSON can hold it. `no`, `9:30` and dates stay text."""
    if written in ("", "~", "null", "Null", "NULL"):
        return None
    if written in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return written[0] in "tT"
    if re.fullmatch(r"[-+]?[0-9]{1,100}", written):
        return int(written)
    if re.fullmatch(r"0o[0-7]{1,100}|0x[0-9a-fA-F]{1,100}", written):
        return int(written, 0)
    if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", written):
        return number if math.isfinite(number := float(written)) else written
    return written
