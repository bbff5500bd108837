"""The parts of the docs that are made from validation/results. They stand between two comments in a page."""

import ast
import re
from itertools import groupby
from pathlib import Path
from typing import Any

from . import figures, storage
from .experiments import EXPERIMENTS
from .experiments.statistics import compare, median
from .tables import markdown

ROOT = Path(__file__).parents[1]


def _load(name: str) -> dict[str, Any]:
    return storage.load(storage.RESULTS / f"{name}.json")


def _origin(result: dict[str, Any]) -> str:
    hardware = result.get("hardware", [])
    versions = ", ".join(f"{name} {version}" for name, version in result["versions"].items())
    return " ".join(f"{part}." for part in [*([hardware] if isinstance(hardware, str) else hardware), versions])


def _task(task: dict[str, Any]) -> str:
    extras = {"modes": "modes (fewest)", "value_error": "value error", "orthogonality_defect": "max‖WᵀW − I‖"}
    extras = {name: title for name, title in extras.items() if name in task["runs"]["midpoint"][0]}
    rows = [
        ["method", "median", "over midpoint's (95%)", "p", "steps", "field calls + products", *extras.values(), "tuned"]
    ]
    for method, scores in task["scores"].items():
        ratio, low, high, p, _ = compare(task["scores"]["midpoint"], scores)
        runs, tuning = task["runs"][method], task["tuning"].get(method)
        steps, fields, products = (
            median([run[name] for run in runs]) for name in ("steps", "field_calls", "operator_calls")
        )
        row = [method, f"{median(scores):.3g}" + (f" ({scores.count(None)} diverged)" if None in scores else "")]
        row += ["", ""] if method == "midpoint" else [f"{ratio:.3g} ({low:.3g} to {high:.3g})", f"{p:.3f}"]
        row += [f"{steps:,.0f}", f"{fields:,.0f} + {products:,.0f}"]
        for name in extras:
            values = [run[name] for run in runs]
            modes = [value or 0 for value in values]
            row.append(f"{median(modes):g} ({min(modes):g})" if name == "modes" else f"{median(values):.2g}")
        rows.append([*row, _tuned(tuning) if tuning else ""])
    ((unit, amount),) = task["budget"].items()
    real = task["runs"]["midpoint"][0].get("real_score")
    caption = f"The score is the {task['figure']}, after {amount:g} {unit.replace('seconds', 's')}."
    caption += f" Real training digits score {real:.2f}." if real else ""
    return f"### {task['title']}\n\n{caption}\n\n{markdown(rows)}"


def _tuned(tuning: dict[str, Any]) -> str:
    best = (f"{name} {value:{'g' * isinstance(value, float)}}" for name, value in tuning["best"].items())
    return f"{', '.join(best)}; of {len(tuning['trials'])}{'' if tuning['inside'] else ', at an edge'}"


def _experiment(name: str) -> str:
    result = _load(name)
    pictures = [f"![{kind} of {name}](figures/{name}-{kind}.png)" for kind in _pictures(result)]
    origin = f"`python -m validation {name} --backend {result['backend']}` on {_origin(result)}"
    return "\n\n".join([origin, *pictures, *map(_task, result["tasks"].values())])


def _pictures(result: dict[str, Any]) -> list[str]:
    drawn = next(iter(result["tasks"].values()))["runs"]["midpoint"][0]["picture"]
    return ["curves", "samples"] if drawn else ["curves"]


def _bench(backend: str) -> str:
    result, parts = _load(f"bench-{backend}"), []
    for group, rows in groupby(sorted(result["rows"], key=lambda row: row["group"]), lambda row: row["group"]):
        table = [[group, "ms", "peer", "times as fast", "target", "copies", "first call, s", "peak MB"]]
        for row in rows:
            seconds, target = row["seconds"], row["target"]
            table.append([row["case"], f"{1e3 * seconds['ours']:.3g}", row["peer"], f"{row['ratio']:.3g}"])
            table[-1].append("" if target is None else f"{target:g}{'' if row['ratio'] >= target else ', missed'}")
            table[-1].append(f"{seconds['ours'] / seconds['copy']:.1f}" if "copy" in seconds else "")
            table[-1] += [f"{row['first_call']:.2g}", f"{row['peak_bytes'] / 1e6:.3g}"]
        columns = [column for column in zip(*table, strict=True) if any(column[1:])]
        parts.append(markdown(list(zip(*columns, strict=True))))
    return "\n\n".join([_origin(result), *parts])


def _table(name: str, key: str) -> str:
    return f"{_origin(_load(name))}\n\n{markdown(_load(name)[key])}"


def _fuzz(name: str) -> str:
    result = _load(name)
    counts = [["call", "right", "raised ConvergenceError", "wrong"]]
    counts += [[call, *(f"{count:,}" for count in row.values())] for call, row in result["counts"].items()]
    drift = [["n", "η‖G‖", "dtype", f"change of ‖x‖ in {result['steps']:,} steps", "eps a step"]]
    drift += [
        [str(r["n"]), f"{r['eta']:g}", r["dtype"], f"{r['drift']:.1e}", f"{r['eps_a_step']:.2f}"]
        for r in result["drift"]
    ]
    origin = f"{result['cases']:,} cases on {' and '.join(result['backends'])}. {_origin(result)}"
    return "\n\n".join([origin, markdown(counts), markdown(drift)])


def _adapters() -> str:
    source = (ROOT / "validation" / "ports.py").read_text("utf-8")
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef) and node.name != "main"]
    return "```py\n" + "\n\n\n".join(str(ast.get_source_segment(source, node)) for node in functions) + "\n```"


_PARTS: dict[str, Any] = {
    "experiment": _experiment,
    "bench": _bench,
    "table": _table,
    "fuzz": _fuzz,
    "adapters": _adapters,
}


def filled(page: str) -> str:
    def fill(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- generated: {match[1]} -->\n\n{_PARTS[name](*arguments)}\n\n<!-- end -->"

    return re.sub(r"<!-- generated: (.*?) -->.*?<!-- end -->", fill, page, flags=re.DOTALL)


def main() -> int:
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(filled(page.read_text("utf-8")), "utf-8")
    for result in map(_load, EXPERIMENTS):
        for kind in _pictures(result):
            getattr(figures, kind)(result, ROOT / "docs" / "figures" / f"{result['experiment']}-{kind}.png")
    return 0
