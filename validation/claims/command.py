"""``python -m validation``: check every claim, and write the report."""

from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from validation import storage
from validation.claims import contest, games, mechanism, paper, plots, standings
from validation.claims.subject import Subject, Verdict
from validation.machine import describe, versions
from validation.tables import markdown, plain

_CAPTION = "What midpoint, optimistic and alternating descent spend to reach a residual, or (the least they reach):"


def _check(subject: Subject, real: dict[str, games.Matrix]) -> list[Verdict]:
    """Every claim but P4, on one backend."""
    verdicts = [check(subject) for check in mechanism.CHECKS]
    verdicts.append(paper.bounded_orbits(subject, real.values()))
    verdicts.append(paper.fast_average(subject))
    verdicts.append(paper.any_step_size(subject))
    return verdicts


def _hold_contest(real: dict[str, games.Matrix]) -> list[contest.Entry]:
    """The rivals run on NumPy, so the midpoint does too. All have one thread, and are timed by its processor time."""
    payoffs = games.GENERATED | {name: games.always(A) for name, A in real.items()}
    entries: list[contest.Entry] = []
    with threadpool_limits(limits=1):
        for name, payoff in payoffs.items():
            entries += contest.compete(Subject("numpy"), name, payoff)
    return entries


def _table(verdicts: Sequence[tuple[str, Verdict]]) -> list[list[str]]:
    """A row for each pair of a backend and a verdict, in the order of the claims."""
    rows = [["", "claim", "backend", "expected", "measured", "verdict"]]
    for backend, verdict in sorted(verdicts, key=lambda pair: pair[1].id):
        rows.append([verdict.id, verdict.claim, backend, verdict.expected, verdict.measured, verdict.word])
    return rows


def main(backends: Sequence[str], data: Path | None, out: Path) -> int:
    """Write ``claims.json``, and ``report.md`` with its two pictures.

    The status is 1 if a claim other than P4 fails, which would be a fault of the library. P4 compares methods, and
    does so partly by the clock, so its verdict is only reported.
    """
    real = games.real_matrices(data)
    verdicts = [(backend, verdict) for backend in backends for verdict in _check(Subject(backend), real)]
    entries = _hold_contest(real)

    claims = _table([*verdicts, ("numpy", standings.verdict(entries))])
    costs = standings.table(entries)
    hardware = describe(backends[-1])
    report = [
        "# Validation",
        hardware,
        markdown(claims),
        "![](mechanism.png)",
        _CAPTION,
        markdown(costs),
        "![](convergence.png)",
    ]
    # The files come first, so that nothing that goes wrong with the terminal can lose them.
    result = {"hardware": hardware, "versions": versions(), "claims": claims, "contest": costs}
    storage.save(out / "claims.json", result)
    storage.write_text(out / "report.md", "\n\n".join(report) + "\n")
    plots.mechanism(Subject(backends[0]), out / "mechanism.png")
    plots.convergence(entries, out / "convergence.png")

    print(plain(claims), _CAPTION, plain(costs), f"The report with its plots is {out / 'report.md'}.", sep="\n\n")
    return 0 if all(verdict.holds for _, verdict in verdicts) else 1
