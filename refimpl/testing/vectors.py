"""The corpus as a JSON file for other languages, and the check of the outputs that they write."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from refimpl.testing.checking import Scope
from refimpl.testing.corpus import Case, corpus
from refimpl.testing.outcome import Fault, interpret
from refimpl.testing.precision import Precision, precision_of
from refimpl.testing.report import Report

FORMAT = 1


@dataclass(frozen=True)
class Vectors:
    kind: str
    precision: Precision
    seed: int
    cases: Sequence[Case]

    @classmethod
    def generate(cls, kind: str, dtype: Any, seed: int) -> "Vectors":
        return cls(kind, precision_of(dtype), seed, corpus(kind, precision_of(dtype), seed))

    def to_json(self) -> str:
        """One case a line. Every number is written so that parsing it as a double gives its exact value."""
        header = json.dumps({"format": FORMAT, "kind": self.kind, "dtype": self.precision.name, "seed": self.seed})
        lines = (json.dumps(asdict(case), default=np.ndarray.tolist, allow_nan=False) for case in self.cases)
        return header[:-1] + ', "cases": [\n' + ",\n".join(lines) + "\n]}\n"

    @classmethod
    def read(cls, path: Path) -> "Vectors":
        content = _read_object(path)
        if content.get("format") != FORMAT:
            raise ValueError(f"{path}: this version reads vectors of format {FORMAT}, not {content.get('format')!r}.")
        try:
            precision = precision_of(content["dtype"])
            return cls(
                content["kind"], precision, content["seed"], [_case(case, precision) for case in content["cases"]]
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path}: not a whole file of vectors ({type(error).__name__}: {error}).") from None

    def check(self, path: Path, scope: Scope) -> Report:
        """``path`` holds {id: outputs}. A case's outputs are its numbers in order, nested or flat."""
        outputs = _read_object(path)
        if strangers := sorted(outputs.keys() - {case.id for case in self.cases}):
            raise ValueError(f"{path}: {strangers[0]!r} is not the id of a case. Was it made from other vectors?")
        answers = ((case, *_answer(case, outputs), ()) for case in scope.select(self.cases))
        return scope.report(self.kind, self.precision, answers)


def _case(fields: dict[str, Any], precision: Precision) -> Case:
    inputs = {
        name: float(value) if name == "eta" else precision.round(value) for name, value in fields["inputs"].items()
    }
    expected = {name: np.array(value, float) for name, value in fields["expected"].items()}
    return replace(Case(**fields), inputs=inputs, expected=expected, traits=tuple(fields["traits"]))


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)
    else:
        yield float("nan" if value is None else value)


def _answer(case: Case, outputs: dict[str, Any]) -> tuple[dict[str, np.ndarray], Fault | None]:
    if case.id not in outputs:
        return {}, Fault("missing", "is missing")
    given = outputs[case.id]
    if given is None:
        return {}, Fault("raised", "gave no answer")
    try:
        numbers = np.array(
            list(_numbers([given[name] for name in case.expected] if isinstance(given, dict) else given))
        )
    except (KeyError, ValueError, OverflowError) as error:
        return {}, Fault("type", f"gave something else than the numbers of {', '.join(case.expected)} ({error!r})")
    ends = np.cumsum([part.size for part in case.expected.values()])
    if len(numbers) != ends[-1]:
        return {}, Fault("shape", f"gave {len(numbers)} numbers in place of {ends[-1]}: a wrong shape")
    parts = [
        flat.reshape(part.shape)
        for flat, part in zip(np.split(numbers, ends[:-1]), case.expected.values(), strict=True)
    ]
    return interpret(case, parts if len(parts) > 1 else parts[0])


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {next(key for key in keys if keys.count(key) > 1)!r} stands twice")
    return dict(pairs)


def _read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON: {error}. Write a NaN or an inf as null.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path}: must hold a JSON object, not a {type(content).__name__}.")
    return content
