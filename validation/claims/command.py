"""``python -m validation``."""

from pathlib import Path
from typing import Any

from refimpl.backend import resolve
from refimpl.io.files import read_matrix

from .. import storage
from ..machine import describe, versions
from ..tables import markdown, plain
from . import contest, mechanism, paper, plots
from .subject import Subject


def installed_backends() -> list[str]:
    names = []
    for name in ("numpy", "numba", "cupy"):
        try:
            names.append(resolve(name).name)
        except ValueError:
            print(f"The {name} backend is not available here, so it is not checked.")
    return names


def real_matrices(data: Path | None) -> dict[str, Any]:
    """The Matrix Market files of a folder, or of its folder ``matrices``. Vectors are passed over."""
    if data is None:
        return {}
    folder = data / "matrices" if (data / "matrices").is_dir() else data
    found = {file.name.partition(".mtx")[0]: read_matrix(str(file)) for file in sorted(folder.glob("*.mtx*"))}
    if not (matrices := {name: matrix for name, matrix in found.items() if min(matrix.shape) > 1}):
        raise ValueError(f"{data} holds no matrices in .mtx or .mtx.gz files.")
    return matrices


def main(backend: str | None, data: Path | None, out: Path) -> int:
    backends, real = [resolve(backend).name] if backend else installed_backends(), real_matrices(data)
    verdicts = []
    for subject in map(Subject, backends):
        found = [check(subject) for check in mechanism.CHECKS] + [paper.bounded_orbits(subject, [*real.values()])]
        verdicts += [
            (subject.backend, verdict)
            for verdict in (*found, paper.fast_average(subject), paper.any_step_size(subject))
        ]
    # The rivals run on NumPy, so the contest does too.
    subject, games = Subject("numpy"), contest.GAMES | {name: lambda _, A=A: A for name, A in real.items()}
    entries = [entry for name, payoff in games.items() for entry in contest.compete(subject, name, payoff)]
    verdicts.append(("numpy", contest.verdict(entries)))
    rows = [["", "claim", "backend", "expected", "measured", "verdict"]] + [
        [verdict.id, verdict.claim, name, verdict.expected, verdict.measured, "holds" if verdict.holds else "FAILS"]
        for name, verdict in sorted(verdicts, key=lambda pair: pair[1].id)
    ]
    caption = "What midpoint, optimistic and alternating descent spend to reach a residual (– is never):"
    print(plain(rows), caption, plain(contest.table(entries)), sep="\n\n")
    header = {"hardware": describe(backends[-1]), "versions": versions()}
    storage.save(out / "claims.json", header | {"claims": rows, "contest": contest.table(entries)})
    plots.mechanism(Subject(backends[0]), out / "mechanism.png")
    plots.convergence(entries, out / "convergence.png")
    parts = [
        "# Validation",
        header["hardware"],
        markdown(rows),
        "![](mechanism.png)",
        caption,
        markdown(contest.table(entries)),
    ]
    (out / "report.md").write_text("\n\n".join(map(str, [*parts, "![](convergence.png)\n"])), "utf-8")
    print(f"\nThe report with its plots is {out / 'report.md'}.")
    return 0 if all(verdict.holds for _, verdict in verdicts) else 1
