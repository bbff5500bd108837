"""Results on disk: JSON in UTF-8 with a format number, written whole or not at all."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from refimpl.io.output import replacing

FORMAT = 1
RESULTS = Path(__file__).parent / "results"
"""The recorded results, from which the README and the docs take their figures."""

_LIST_OF_NUMBERS = re.compile(r"\[\n[-+\d\s.,enul]+\]")
"""As ``json.dumps`` indents it. The letters are those of an exponent and of null."""


def write_text(path: Path, text: str) -> None:
    """Write the same bytes on every system and in every locale."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(text.encode("utf-8"))


def save(path: Path, content: Mapping[str, object]) -> None:
    """Write a result, with the format number as its first entry."""
    text = json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False, allow_nan=False)
    # A curve is easier to read on one line than on one line for each number.
    text = _LIST_OF_NUMBERS.sub(lambda match: "".join(match[0].split()), text)
    write_text(path, text + "\n")


def load(path: Path) -> Any:
    """Read a result. The caller knows which kind it is, and gives it its type."""
    content = json.loads(path.read_bytes())
    if content.get("format") != FORMAT:
        raise ValueError(f"{path} has format {content.get('format')}, but this version reads format {FORMAT}.")
    return content


def recorded(name: str) -> Any:
    """The recorded result of this name, such as "claims", "gan" or "bench-numba"."""
    return load(RESULTS / f"{name}.json")
