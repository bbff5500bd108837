"""Results on disk: JSON with a format version, written whole or not at all."""

import json
import re
from pathlib import Path
from typing import Any

from refimpl.io.output import replacing

FORMAT = 1
RESULTS = Path(__file__).parent / "results"


def save(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format": FORMAT} | content, indent=1, ensure_ascii=False, allow_nan=False)
    # A list of numbers stays on one line.
    text = re.sub(r"\[\n[-+\d\s.,enul]+\]", lambda match: "".join(match[0].split()), text)
    with replacing(path) as file:
        file.write(f"{text}\n".encode())


def load(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_bytes())
    if content.get("format") != FORMAT:
        raise ValueError(f"{path} has format {content.get('format')}, but this version reads format {FORMAT}.")
    return content
