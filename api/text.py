"""Text files as people save them: with a byte-order mark, as UTF-16, or in a Windows code page."""

import codecs
import re
from pathlib import Path

import yaml

from visenc.errors import VisencError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 50_000


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise VisencError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise VisencError(f"{path} is over {MAX_BYTES >> 20} MiB, the limit for a config file.")
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    # In text pasted from a web page, indentation and the space after a key often arrive as no-break spaces.
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub("(?m)^([ \xa0-]*[\\w.-]+:)\xa0", r"\1 ", text)
    return re.sub("(?m)^[ \xa0]+", lambda indent: " " * len(indent[0]), text)


def read_yaml_text(path: Path) -> str:
    """The text of a YAML file that parses, and stays within the limits once its aliases are expanded."""
    text = read_text(path)
    sizes: dict[str | None, int] = {}
    open_nodes: list[tuple[str | None, int]] = []  # anchor, and the count of values at its start
    count = 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, count))
                sizes[event.anchor] = MAX_VALUES  # an alias to a node from inside it would never end
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, start = open_nodes.pop()
                sizes[anchor] = count - start
            count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if len(open_nodes) > MAX_DEPTH or count > MAX_VALUES:
                raise VisencError(f"{path} is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values.")
    except yaml.YAMLError as error:
        tabs = " Indent with spaces, not tabs." if re.search(r"(?m)^ *\t", text) else ""
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise VisencError(f"{path} is not valid YAML: {problem}{tabs}") from None
    return text


def user_path(written: str) -> Path:
    """With ~ expanded where it names a home folder, and otherwise as it is."""
    try:
        return Path(written).expanduser()
    except RuntimeError:
        return Path(written)
