"""Generated cases that look for wrong answers and for needless refusals.

Each call of the package has one file here, with a function that draws a case, makes the call and judges the
answer. To add a call, write such a function and give it a line in ``CALLS``. To see why a seed failed, run
``python -c "from validation import fuzz; print(fuzz.outcome(SEED, ['numpy']))"``.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np
from tqdm import tqdm

from refimpl import ConvergenceError
from validation import storage
from validation.fuzz import advance, cayley, drift, monotone, nash, optimizer, solve, step, within
from validation.fuzz.draw import Draw, FairRefusal, WrongAnswer
from validation.machine import describe, versions

Verdict = Literal["right", "refused", "wrong"]


class Call(NamedTuple):
    """One kind of case. ``judge`` returns if the answer is right, and ``weight`` is its share of the cases."""

    judge: Callable[[Draw], None]
    weight: int


CALLS = {
    "step": Call(step.judge, weight=400),
    "cayley": Call(cayley.judge, weight=50),
    "advance": Call(advance.judge, weight=50),
    "advance, long runs": Call(advance.judge_long, weight=50),
    "solve": Call(solve.judge, weight=50),
    "solve, exact games": Call(solve.judge_exact, weight=50),
    "solve, large games": Call(solve.judge_large, weight=3),
    "step, monotone games": Call(monotone.judge_step, weight=25),
    "solve, monotone games": Call(monotone.judge_solve, weight=15),
    "solve, within sets": Call(within.judge, weight=25),
    "Stepper, drift": Call(drift.judge, weight=3),
    "nash": Call(nash.judge, weight=50),
    "optimizer": Call(optimizer.judge, weight=25),
}


class Outcome(NamedTuple):
    """What became of one case. A needless refusal counts as wrong."""

    call: str
    verdict: Verdict
    reason: str = ""


def outcome(seed: int, backends: Sequence[str], call: str | None = None) -> Outcome:
    """Run the case that ``seed`` fixes. The seed also picks the call, unless ``call`` names one.

    Any exception but a ``ConvergenceError`` is a fault of another kind, and ends the run.
    """
    draw = Draw(np.random.default_rng(seed), backends[seed % len(backends)])
    drawn_call = draw.pick_weighted({name: entry.weight for name, entry in CALLS.items()})
    call = call or drawn_call
    try:
        CALLS[call].judge(draw)
    except FairRefusal as refusal:
        return Outcome(call, "refused", str(refusal))
    except WrongAnswer as fault:
        return Outcome(call, "wrong", " ".join([str(fault), *draw.descriptions]))
    except ConvergenceError as refusal:
        return Outcome(call, "wrong", " ".join([f"A needless refusal: {refusal}", *draw.descriptions]))
    except Exception as error:
        error.add_note(f"In the case of seed {seed}, a call of {call} on {draw.backend}.")
        raise
    return Outcome(call, "right")


def main(cases: int, steps: int, first_seed: int, backends: Sequence[str], out: Path) -> int:
    """Run ``cases`` seeds and the drift runs of ``steps`` steps, write ``fuzz.json``, and return the exit status."""
    seeds = range(first_seed, first_seed + cases)
    outcomes = {seed: outcome(seed, backends) for seed in tqdm(seeds, "fuzz", unit="case", mininterval=5)}
    tally = Counter((result.call, result.verdict) for result in outcomes.values())
    counts = {call: {verdict: tally[call, verdict] for verdict in get_args(Verdict)} for call in CALLS}
    failures = {seed: result for seed, result in outcomes.items() if result.verdict == "wrong"}
    drifts = drift.measure(steps)

    for call, row in counts.items():
        print(f"{call}: {row}")
    print(*drifts, sep="\n")
    print(f"{len(failures)} of {cases:,} cases got a wrong answer or a needless refusal.")
    for seed, result in failures.items():
        print(f"Seed {seed}, {result.call}: {result.reason}")

    record = {
        "cases": cases,
        "steps": steps,
        "first_seed": first_seed,
        "backends": list(backends),
        "hardware": describe(backends[-1]),
        "versions": versions(),
        "counts": counts,
        "drift": drifts,
    }
    storage.save(out / "fuzz.json", record)
    drifted = any(row["eps_a_step"] > drift.LIMIT for row in drifts)
    return int(bool(failures) or drifted)
