"""The parts of the README and the docs that are made from validation/results.

In a page, such a part stands between ``<!-- generated: NAME ARGUMENTS -->`` and ``<!-- end -->``. ``PARTS`` has the
function for each name. A test fails when a page and the results disagree.
"""

import re
from collections.abc import Callable
from pathlib import Path

from validation import storage
from validation.experiments import EXPERIMENTS
from validation.pages import benchmarks, checks, experiments, mixed, summary

ROOT = Path(__file__).parents[2]

PARTS: dict[str, Callable[..., str]] = {
    "summary-of-claims": summary.claims,
    "summary-of-experiments": summary.experiments,
    "summary-of-speed": summary.speed,
    "experiment": experiments.tables,
    "bench": benchmarks.group,
    "cliffs": benchmarks.sparse_games,
    "nash": mixed.tables,
    "table": checks.table,
    "fuzz": checks.fuzz,
    "adapters": checks.adapters,
}

_PART = re.compile(r"<!-- generated: (.*?) -->.*?<!-- end -->", re.DOTALL)


def _fresh_part(match: re.Match[str]) -> str:
    name, *arguments = match[1].split()
    return f"<!-- generated: {match[1]} -->\n\n{PARTS[name](*arguments)}\n\n<!-- end -->"


def filled(page: str) -> str:
    """The text of a page, with each generated part made anew."""
    return _PART.sub(_fresh_part, page)


def main() -> int:
    """Rewrite the pages, the chart of the benchmarks and the pictures of the experiments."""
    from validation.pages import figures, ratios  # Only the pictures need matplotlib.

    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        storage.write_text(page, filled(page.read_text("utf-8")))
    ratios.draw(ROOT / "docs" / "figures" / "ratios.png")
    for name in EXPERIMENTS:
        result = storage.recorded(name)
        for kind in experiments.picture_kinds(result):
            figures.KINDS[kind](result, ROOT / "docs" / "figures" / f"{name}-{kind}.png")
    return 0
