"""The README's section "What holds". Each verdict, rival and figure in it is worked out from the results."""

import re
from typing import NamedTuple

from validation import storage
from validation.bench import cayley, certified, dense, equilibrium, frameworks, games, krylov, single
from validation.bench.nash.peers import PEERS
from validation.bench.timing import Row
from validation.experiments.records import TaskResult
from validation.experiments.statistics import Comparison, compare, median
from validation.pages import mixed
from validation.pages.benchmarks import recorded_rows
from validation.pages.experiments import seconds_to_our_residual
from validation.tables import as_text, marked_up

SIGNIFICANCE = 0.05
"""The customary level of p, below which a difference is called a win or a loss."""


def claims() -> str:
    """How many claims hold, which fail, and the tally of P4's contest."""
    _, *rows = storage.recorded("claims")["claims"]
    measurements = {}
    failures = {}
    for name, claim, _backend, _expected, measured, verdict in rows:
        measurements[name] = measured
        if verdict != "holds":
            word = "holds only partly" if verdict == "partly" else "fails"
            # P4's measurement has the next sentence to itself.
            detail = "" if name == "P4" else f": {as_text(measured)}"
            failures[name] = f"**{name} {word}** ({as_text(claim)}){detail}."
    holding = len(measurements) - len(failures)
    tally = re.sub(r"(\d+)/(\d+)", r"\1 of \2", measurements["P4"]).replace("products", "matrix-vector products")
    return "\n".join(
        [
            f"Of the {len(measurements)} [claims](docs/validation.md#the-claims) that we check, {holding} hold.",
            *failures.values(),
            "In contests with optimistic and alternating descent, each tuned and allowed to restart, the midpoint is",
            f"{tally}.",
        ]
    )


class _Headline(NamedTuple):
    """A row of the table of experiments."""

    label: str
    experiment: str
    task: str
    reason: str
    """A method's name in braces stands for its median score."""
    ours: str = "midpoint"
    by_time: bool = False
    """Whether to compare the seconds to our residual. Only rounding parts the scores of exact methods."""


_HEADLINES = (
    _Headline(
        "Linear heads on MNIST, with the minibatches pooled (seconds to our residual)",
        "heads",
        "mnist",
        "The pool is one linear system. We solve at every step, and the rival solves once",
        by_time=True,
    ),
    _Headline(
        "The same for policy evaluation",
        "heads",
        "policy",
        "As above. Both end with the same error in the values",
        by_time=True,
    ),
    _Headline(
        "Linear heads on MNIST, from fresh minibatches alone (residual)",
        "heads",
        "mnist_fresh",
        "It solves each minibatch with a ridge. We beat the explicit methods, but only with restarts, which make our "
        "step implicit Euler. Without them we score {midpoint_no_restart}",
    ),
    _Headline(
        "RNN on a pendulum (squared error)",
        "rnn",
        "clean",
        "With one player and restarts, our step is Levenberg-Marquardt, and the rival's is of that kind too. Adam, "
        "which has no curvature, scores {adam}",
    ),
    _Headline(
        "The same with noise",
        "rnn",
        "noisy",
        "By only 3%. Both use Gauss-Newton curvature, which earns the lead over Adam's {adam}",
    ),
    _Headline("RNN on a laser series", "rnn", "laser", "The seeds differ more than the methods do"),
    _Headline(
        "GAN on MNIST, with the R1 gradient penalty (Fréchet distance)",
        "gan",
        "mnist",
        "Mostly the curvature of the generator's layers: on plain Adam it scores {midpoint_no_coupling}. The coupling "
        "between the players and its step control earn the rest. Adam with R1 scores {adam_r1}",
    ),
    _Headline(
        "The same, where only the rivals have the penalty",
        "gan",
        "mnist",
        "The coupling by a product, which is not the default, does the penalty's job. With no coupling we score "
        "{midpoint_no_penalty_no_coupling}",
        ours="midpoint_no_penalty",
    ),
    _Headline(
        "GAN on eight Gaussians, with R1 (share of misplaced samples)",
        "mixture",
        "ring",
        "On layers this small, SOAP can afford the whole curvature. Ours earns the lead over the {adam_r1} of Adam "
        "with R1, and the coupling adds nothing",
    ),
)

_RIVAL_NAMES = {
    "gda": "gradient descent",
    "direct": "a direct solve",
    "least_squares": "SciPy's `least_squares`",
    "least_squares_lsmr": "SciPy's `least_squares`",
    "adam": "Adam",
    "extra_adam": "ExtraAdam",
    "adam_r1": "Adam with R1",
    "extra_adam_r1": "ExtraAdam with R1",
    "muon_r1": "Muon with R1",
    "soap_r1": "SOAP with R1",
}


def _rounded(value: float, digits: int) -> str:
    """With no exponent unless the value is very large or small.

    >>> _rounded(117, 2), _rounded(5.88e-10, 2)
    ('120', '5.9e-10')
    """
    return f"{float(f'{value:.{digits}g}'):g}"


def _verdict(comparison: Comparison) -> str:
    if comparison.p >= SIGNIFICANCE:
        return f"No clear difference (p = {comparison.p:.2f})"
    return "**Win**" if comparison.ratio > 1 else "**Loss**"


def _experiment_row(headline: _Headline) -> list[str]:
    task: TaskResult = storage.recorded(headline.experiment)["tasks"][headline.task]
    scores = task["scores"]
    medians = {name: _rounded(median(own), 3) for name, own in scores.items()}
    reason = headline.reason.format_map(medians)
    if headline.by_time:
        scores = {name: seconds_to_our_residual(task, name) for name in scores}
        medians = {name: _rounded(median(own), 3) for name, own in scores.items()}
    rivals = [name for name in scores if not name.startswith("midpoint")]
    strongest = min(rivals, key=lambda name: median(scores[name]))
    return [
        headline.label,
        _verdict(compare(scores[headline.ours], scores[strongest])),
        medians[headline.ours],
        f"{medians[strongest]}, {_RIVAL_NAMES.get(strongest, strongest)}",
        reason,
    ]


def experiments() -> str:
    """Each experiment's verdict against the rival with the best median."""
    heading = ["Experiment (score)", "Verdict", "Midpoint", "Strongest rival", "Why"]
    return marked_up([heading, *map(_experiment_row, _HEADLINES)])


class _Speed(NamedTuple):
    """A row of the table of speeds."""

    label: str
    tables: tuple[str, ...]
    cases: str
    """A regular expression for the start of the cases that the label covers."""
    reason: str


_SPEEDS = (
    _Speed(
        "One `step` on a built game, n = 6 to 150",
        (single.STEP, single.STEP_AGAINST_LAPACK),
        "",
        "numba solves and checks in one kernel. The peer checks nothing",
    ),
    _Speed(
        "The same with building the `Game`",
        (single.BUILD_AND_STEP, single.BUILD_AGAINST_LAPACK),
        "",
        "It copies and checks G",
    ),
    _Speed(
        "A `Stepper` at n = 200",
        (single.STEPPER,),
        "n = 200,",
        "The same product, plus the midpoint and an error bound",
    ),
    _Speed(
        "One `cayley`, n = 4 to 1000",
        (single.CAYLEY,),
        ".*float64",
        "One kernel, and from n = 129 inversion by matrix products",
    ),
    _Speed(
        "`cayley` on a large stack, n = 2 to 32",
        (cayley.TITLE,),
        r"(?!1 ×|1,000 ×).*float64",
        "numba and CuPy have one kernel for the whole stack",
    ),
    _Speed(
        "`numerics.torch.cayley` with its gradient, in float32, on 64 or more matrices",
        (frameworks.TORCH_CAYLEY,),
        "(?!1 ×)",
        "The gradient needs no solve. A small batch of small matrices loses to Python's overhead",
    ),
    _Speed(
        "A step by products with a sparse matrix, from 200,000 unknowns",
        (krylov.AGAINST_CG, krylov.AGAINST_GMRES),
        r"[\d,]{7,} unknowns.*float64",
        "A short recurrence in fused kernels, in float32 where the step is mild",
    ),
    _Speed(
        "A dense two-player step, from n = 2000",
        (dense.TWO_PLAYERS,),
        r"n = \d{4}, float64",
        "It factors a matrix of half the size",
    ),
    _Speed(
        "`oracle.step`, n about 200",
        (certified.TITLE,),
        r"n = 20\d",
        "Exact residuals in BLAS, not 128-bit arithmetic",
    ),
    _Speed("`solve` on sparse games", (equilibrium.TITLE,), "", "It gains where the game is badly conditioned"),
    _Speed(
        "`solve` on a dense square game",
        (games.SQUARE,),
        "",
        "The peer's LU, plus a test for a kernel and an error estimate",
    ),
    _Speed("`solve` within a box", (games.BOX,), "", "A general method, whose fixed cost a small game does not repay"),
    _Speed("A general dense step, from n = 1000", (dense.GENERAL,), "", "An LU in float32, refined in float64"),
)

_PEER_NAMES = {
    "numpy": "NumPy",
    "scipy": "SciPy",
    "torch": "PyTorch",
    "cupy": "CuPy",
    "flint": "python-flint",
    "lsqr twice": "`lsqr`",
    "stored R": "a stored R",
    "dgesv": "LAPACK's `dgesv`",
    "bvls": "`lsq_linear`",
    "trf": "`lsq_linear`",
    "cg": "`cg`",
    "gmres": "`gmres`",
}


def _peer_seconds(row: Row) -> float:
    return row["seconds"][row["peer"]]


def _speed_cell(speed: _Speed, recorded: list[Row]) -> str:
    """The range of our lead over the cases, each against its fastest peer in any table, and those peers."""
    by_case: dict[str, list[Row]] = {}
    for row in recorded:
        if row["group"] in speed.tables and re.match(speed.cases, row["case"]):
            by_case.setdefault(row["case"], []).append(row)
    if not by_case:
        return "not run"
    hardest = [min(rows, key=lambda row: row["ratio"]) for rows in by_case.values()]
    ratios = [_peer_seconds(row) / row["seconds"]["ours"] for row in hardest]
    ends = dict.fromkeys([_rounded(min(ratios), 2), _rounded(max(ratios), 2)])
    peers = sorted({_PEER_NAMES[row["peer"]] for row in hardest})
    return f"{' to '.join(ends)} ({' or '.join(peers)})"


def speed() -> str:
    """How many times as fast as its fastest peer each call is, on each backend."""
    runs = [recorded_rows(backend) for backend in ("numba", "numpy", "cupy")]
    release = runs[-1][0]["origin"]["versions"]["refimpl"]
    table = [["Call, in float64 unless stated", "numba", "NumPy, the default", f"GPU, release {release}", "Why"]]
    for speed in _SPEEDS:
        table.append([speed.label, *(_speed_cell(speed, rows) for rows in runs), speed.reason])
    table.append(_nash_row())
    return marked_up(table)


def _nash_row() -> list[str]:
    large = storage.recorded("bench-nash")["large"]
    ratios = [mixed.ratio(game, PEERS).value for game in large]
    cell = (
        f"{_rounded(min(ratios), 2)} to {_rounded(max(ratios), 2)}, with a geometric mean of "
        f"{mixed.mean_ratio(large, PEERS)} (the best of HiGHS, Clarabel and regret matching)"
    )
    reason = "It works on the strategies that are played, with one dense factorisation an iteration"
    return ["`nash` on 500 to 3,000 strategies", cell, "not run", "not run", reason]
