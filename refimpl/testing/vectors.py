"""The cases as a JSON file, for candidates in other languages."""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import CUBIC, OFFSET, Case
from refimpl.testing.corpus import corpus
from refimpl.testing.kinds import Kind, kind_named
from refimpl.testing.outcome import Answer
from refimpl.testing.precision import Precision, precision_of
from refimpl.testing.scope import Scope

FORMAT = 2
"""Format 1 has the same fields for real cases. Its ids start with a digit, and it names two traits differently."""

_TRAITS_OF_FORMAT_1 = {"c ≠ 0": OFFSET, "B ≠ 0": CUBIC}


@dataclass(frozen=True)
class Vectors:
    """Cases of one kind, with their right answers."""

    kind: Kind
    precision: Precision
    seed: int
    cases: Sequence[Case]
    format: int = FORMAT

    @classmethod
    def generate(cls, kind: Kind, scope: Scope) -> "Vectors":
        return cls(kind, scope.precision, scope.seed, corpus(kind, scope))

    def right_answers(self) -> list[Answer]:
        return [Answer(case, case.expected) for case in self.cases]

    def to_json(self) -> str:
        """One case a line. Every number is written so that parsing it as a double gives its exact value."""
        header = {"format": FORMAT, "kind": self.kind.name, "dtype": self.precision.name, "seed": self.seed}
        opening = json.dumps(header | self.kind.keywords() | {"flat_order": "rows"}).removesuffix("}")
        lines = (json.dumps(vars(case), default=_encoded, allow_nan=False) for case in self.cases)
        return opening + ', "cases": [\n' + ",\n".join(lines) + "\n]}\n"

    @classmethod
    def read(cls, path: Path) -> "Vectors":
        content = read_object(path)
        if content.get("format") not in (1, FORMAT):
            raise ValueError(
                f"{path}: this version reads vectors of formats 1 and {FORMAT}, not {content.get('format')!r}."
            )
        try:
            kind = kind_named(content["kind"], content.get("eta"))
            precision = precision_of(content["dtype"])
            cases = [_case(fields, precision) for fields in content["cases"]]
            for case in cases:
                kind.problems(case)  # This fails if a case lacks an input of its kind.
            return cls(kind, precision, content["seed"], cases, content["format"])
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path}: not a whole file of vectors ({type(error).__name__}: {error}).") from None


def _encoded(array: Array) -> object:
    if np.iscomplexobj(array):
        return {"real": array.real.tolist(), "imag": array.imag.tolist()}
    return array.tolist()


def _decoded(value: Any) -> Array:
    if isinstance(value, dict):
        return np.array(value["real"], float) + 1j * np.array(value["imag"], float)
    return np.array(value, float)


def _case(fields: dict[str, Any], precision: Precision) -> Case:
    arrays = {name: _decoded(value) for name, value in fields["inputs"].items()}
    return replace(
        Case(**fields),
        inputs={name: precision.store(array) if array.ndim else float(array) for name, array in arrays.items()},
        expected={name: _decoded(value) for name, value in fields["expected"].items()},
        traits=tuple(_TRAITS_OF_FORMAT_1.get(trait, trait) for trait in fields["traits"]),
    )


def read_object(path: Path) -> dict[str, Any]:
    """The JSON object in a file. One whose name ends in .gz is compressed."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = json.load(file, object_pairs_hook=_without_repeats)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: not a whole gzip file: {error}.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}. Write a NaN or an inf as null.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: must hold a JSON object, not a {type(content).__name__}.")
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} stands twice")
        content[key] = value
    return content
