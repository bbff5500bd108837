"""Who is ahead in each of P4's contests, and the verdict that follows from that."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, TypeAlias

from validation.claims.contest import COSTS, RIVALS, Cost, Entry
from validation.claims.subject import Verdict

Standing: TypeAlias = Literal["ahead", "level", "behind"]
"""Of the midpoint."""

Contest: TypeAlias = tuple[str, float]
"""A game and a target."""

MARGIN = 1.1
"""A lead must be by this factor. That is well above the 3% by which a rival's cost may be counted too high."""


def _leads(first: Entry, second: Entry) -> bool:
    if first.reached:
        # This also holds a method that never got there to have failed only if it ran for long enough.
        return MARGIN * first.outcome.spent < second.outcome.spent
    return not second.reached and MARGIN * first.outcome.residual < second.outcome.residual


def _contests(entries: Sequence[Entry]) -> list[Contest]:
    return list(dict.fromkeys((entry.game, entry.target) for entry in entries))


def _by_method(entries: Sequence[Entry], contest: Contest, cost: Cost) -> dict[str, Entry]:
    return {entry.method: entry for entry in entries if (entry.game, entry.target) == contest and entry.cost == cost}


def _standing(by_method: dict[str, Entry]) -> Standing:
    ours = by_method["midpoint"]
    if any(_leads(by_method[rival], ours) for rival in RIVALS):
        return "behind"
    if all(_leads(ours, by_method[rival]) for rival in RIVALS):
        return "ahead"
    return "level"


def tally(entries: Sequence[Entry], cost: Cost) -> Counter[Standing]:
    """In how many contests the midpoint is ahead of both rivals, behind one of them, or neither."""
    return Counter(_standing(_by_method(entries, contest, cost)) for contest in _contests(entries))


def verdict(entries: Sequence[Entry]) -> Verdict:
    """P4 holds if the midpoint is ahead in every contest by both costs, and partly if it is in most by both."""
    contests = len(_contests(entries))
    tallies = {cost: tally(entries, cost) for cost in COSTS}
    fewest_leads = min(counts["ahead"] for counts in tallies.values())
    measured = [
        f"ahead in {counts['ahead']}/{contests} by {cost} (behind in {counts['behind']})"
        for cost, counts in tallies.items()
    ]
    return Verdict(
        id="P4",
        claim="It beats optimistic and alternating descent",
        expected="fewer products and seconds in every contest",
        measured=", and ".join(measured),
        holds=fewest_leads == contests,
        partly=contests / 2 < fewest_leads < contests,
    )


def _shown(entry: Entry) -> str:
    if entry.reached:
        return f"{entry.outcome.spent:.4g}" if entry.cost == "products" else f"{entry.outcome.spent:.2g}"
    return f"({entry.outcome.residual:.1e})"


def table(entries: Sequence[Entry]) -> list[list[str]]:
    """What each method spent to reach each target. One that did not get there shows its least residual in brackets."""
    methods = ("midpoint", *RIVALS)
    legend = " / ".join(method[:3] for method in methods)
    heading = ["game", "residual"]
    for cost in COSTS:
        heading += [f"{cost}: {legend}", f"by {cost}"]
    rows = [[*heading, "best rival by products"]]
    for contest in _contests(entries):
        game, target = contest
        row = [game, f"{target:g}"]
        for cost in COSTS:
            by_method = _by_method(entries, contest, cost)
            standing = _standing(by_method)
            row.append(" / ".join(_shown(by_method[method]) for method in methods))
            row.append(standing.upper() if standing == "behind" else standing)
        by_products = _by_method(entries, contest, "products")
        best = min((by_products[rival] for rival in RIVALS), key=lambda entry: entry.outcome)
        rows.append([*row, f"{best.method[:3]}, {best.setting}"])
    return rows
