"""Overrides as they were typed.

Hydra's grammar takes `1.10` for a number and has no place for `é`, `~` or `(1)`. So names and paths are put in
quotes before it reads them, and what it reads correctly by itself is left alone.
"""

import os.path
import re
from functools import lru_cache
from itertools import accumulate
from types import NoneType

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, Quote, QuotedString, Sweep
from hydra.errors import HydraException

from visenc.errors import VisencError
from visenc.experiments.configuration.schema import FOLDER_KEYS, ITEM, Key, holds, refuse_separators
from visenc.text import MAX_DEPTH, user_path

_FUNCTION = re.compile(r"(bool|choice|float|glob|int|interval|range|shuffle|sort|str|tag)\(.*\)", re.DOTALL)
_TOKEN = re.compile(
    r"""(?:^|(?<=[,\[{(:=])) \s* (?: '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" ) (?=\s*(?:$|[,\]})]))  # quoted
    | \$\{[^}]+\}  # an interpolation
    | \\[\\,()\[\]{}]  # an escape
    | .""",
    re.VERBOSE | re.DOTALL,
)
_UNREADABLE = object()


def parse_override(typed: str, loader: ConfigLoader | None = None) -> Override:
    """One `key=value`. Its `input_line` is `typed`, and `loader` lists the options for `glob`."""
    left, equals, value = typed.partition("=")
    name = left.lstrip("+~")
    # A sensor, a parameter or a behaviour may have any name, and the grammar takes only identifiers.
    plain = "key" if re.fullmatch(r"[^.@]+(\.[^.@]+)+|behaviors\..+", name) else name
    if max(accumulate(map(_nesting, _TOKEN.findall(value)), initial=0)) > MAX_DEPTH:
        raise VisencError(f"The value of {name} is past the limit of {MAX_DEPTH} levels.")
    if re.search(r"(?<!\\)\$\{(?![^}]+\})", value):
        raise VisencError(
            f"In {name}, '${{' starts an interpolation that never ends. As text, write it \\${{."
        )
    readable = _value(value, tuple(name.split(".")))
    try:
        parser = OverridesParser.create(loader)
        (override,) = parser.parse_overrides([f"{left.removesuffix(name)}{plain}{equals}{readable}"])
    except HydraException as error:
        raise VisencError(f"Cannot read '{typed:.200}' as key=value. {_cure(typed, error)}") from None
    if isinstance(sweep := override.value(), ChoiceSweep) and any(isinstance(v, Sweep) for v in sweep.list):
        raise VisencError(f"'{typed:.200}' has a sweep inside a sweep. Write its values out: a,b,c.")
    override.input_line = typed
    if plain != name:
        override.key_or_group = name
    return override


def written(value: object) -> str:
    """A plain Python value in Hydra's grammar."""
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{written(entry)}' for key, entry in value.items())}}}"
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    return _quoted(value) if isinstance(value, str) else "null" if value is None else str(value)


def _cure(typed: str, error: HydraException) -> str:
    left, equals, _ = typed.partition("=")
    if not equals:
        return 'It has no "=". If it is the end of a value with a space, put that in quotes: "key=a b".'
    if not re.fullmatch(r"(~|\+{0,2})[A-Za-z_][\w/@-]*|[+~]*[^.]+(\.[^.]+)+", left, re.ASCII):
        return f"'{left}' is not a key."
    if "while evaluating" in str(error):  # of a function, such as range
        return f"{str(error).splitlines()[0]}."
    return "Close each bracket and quote, or, if they are part of the text, quote all of it: \"key='[a'\"."


def _value(typed: str, key: Key) -> str:
    """All that follows the equals sign, in Hydra's grammar."""
    pieces, name = _split(typed), ".".join(key)
    if holds(key).text and len(pieces) > 1 and not typed.lstrip().startswith(("'", '"')):
        if name in FOLDER_KEYS or os.path.lexists(user_path(typed)):
            pieces = [typed]
        # A study calls its runs' folders `camera,encoder=resnet`.
        for index in reversed(range(1, len(pieces))):
            if re.match(r"[\w.]+=", pieces[index]) and re.search(r"[/\\]", "".join(pieces[:index])):
                pieces[index - 1 : index + 1] = [",".join(pieces[index - 1 : index + 1])]
    if not holds(key).text and re.fullmatch(r"(0|[1-9]\d*)(,\d+)*,0\d+(,\d+)*", typed):
        raise VisencError(f"{name}={typed}: a comma starts a sweep. Write a number as 0.001 or 500000.")
    return ",".join(_element(piece, key, alone=len(pieces) == 1) for piece in pieces)


def _element(typed: str, key: Key, alone: bool = False) -> str:
    """One value: by itself, or of a sweep, a list or a dict."""
    held, text = holds(key), typed.strip(" \t")
    refuse_separators(key, text)
    if not held.only_text and (inner := _enclosed(text, "[", "]")):
        return f"[{','.join(_element(item, (*key, ITEM)) for item in _split(inner))}]"
    if not held.only_text and (inner := _enclosed(text, "{", "}")):
        entries = (entry.partition(":") for entry in _split(inner))
        pairs = (f"{name}{colon}{_element(value, (*key, name.strip()))}" for name, colon, value in entries)
        return f"{{{','.join(pairs)}}}"
    if held.text and (inner := _enclosed(text, "choice(", ")")) and "=" not in inner:
        return f"choice({','.join(_element(item, key) for item in _split(inner))})"
    if text.startswith(("'", '"')):
        # Hydra takes the backslash that ends a Windows path for an escape of the closing quote.
        ends_in_backslash = re.fullmatch(r"""(['"])((?:(?!\1).)*[^\\]\\)\1""", text)
        return _quoted(ends_in_backslash[2]) if ends_in_backslash else typed
    if not text or _FUNCTION.fullmatch(text):
        return typed
    read = _read(typed)
    if isinstance(read, str):
        if re.match(r"\\\\[^\\]", text):  # a network path, and no escaped backslash
            return _quoted(text)
        # The one would look like a network path once a sweep has escaped it, the other would escape a bracket.
        return _quoted(read) if not alone and (read.startswith("\\") or typed.endswith("\\")) else typed
    if isinstance(read, list | dict) and not held.only_text:  # an empty one
        return typed
    if read is _UNREADABLE:
        unclosed = re.match(r"[\[{]", text) and not held.only_text
        if unclosed or (re.match(r"\w+\(", text) and not held.text):
            return typed
        _refuse_joined(text, key)
        return _quoted(text.replace("\\,", ","))
    # A sweep of 1,2 is left as it is, because the name of a study's folder follows from its spelling.
    if not held.text or (read is None and NoneType in held) or (not alone and str(read) == text):
        return typed
    return _quoted(text)


def _refuse_joined(text: str, key: Key) -> None:
    for other in re.findall(r"\s[+~]*([\w.]+)=", text) if "args" not in key else ():
        if holds(tuple(other.split("."))).kinds:
            raise VisencError(f"{'.'.join(key)} has '{other}=' in its value. Give each override by itself.")


@lru_cache(maxsize=4096)
def _read(typed: str) -> object:
    """What Hydra makes of one value."""
    if re.match(r"\s*\w+\s*\(", typed):  # `sort (1)` is a folder, and `sort(1)` never gets here
        return _UNREADABLE
    try:
        override = OverridesParser.create().parse_overrides([f"key={typed}"])[0]
    except HydraException:
        return _UNREADABLE
    return _UNREADABLE if override.is_sweep_override() else override.value()


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.double if "'" in text else Quote.single).with_quotes()


def _split(text: str) -> list[str]:
    """At the commas that stand outside quotes and brackets."""
    pieces, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth = max(depth + _nesting(token), 0)
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    return pieces


def _enclosed(text: str, opening: str, closing: str) -> str | None:
    """What stands between the two, if they are a pair: not so in `[a]/[b]`."""
    if not (text.startswith(opening) and text.endswith(closing)):
        return None
    inner = text[len(opening) : -1]
    steps = [_nesting(token) for token in _TOKEN.findall(inner) if token in (opening[-1], closing)]
    return inner if min(accumulate(steps, initial=0)) == sum(steps) == 0 else None


def _nesting(token: str) -> int:
    return (token in ("(", "[", "{")) - (token in (")", "]", "}"))
