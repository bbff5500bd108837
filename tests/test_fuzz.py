"""A short fuzz run finds nothing, and its judges do catch planted faults."""

import numpy as np
import pytest

import refimpl

pytest.importorskip("tqdm", reason="the validation extra is not installed")
from validation import fuzz


def test_no_generated_case_is_wrong_in_silence(backend):
    outcomes = {seed: fuzz.outcome(seed, [backend]) for seed in range(600)}
    assert {seed: result for seed, result in outcomes.items() if result.verdict == "wrong"} == {}
    assert sum(result.verdict == "right" for result in outcomes.values()) > 500


def test_a_plain_solve_is_not_orthogonal_enough(monkeypatch):
    def plain(G, eta, backend):
        identity = np.eye(len(G))
        return 2 * np.linalg.solve(identity + eta / 2 * G, identity) - identity

    monkeypatch.setattr(refimpl, "cayley", plain)
    assert "wrong" in (fuzz.outcome(seed, ["numpy"], "cayley").verdict for seed in range(100))


def test_real_steps_drift_no_more_than_rounding_explains():
    assert max(row["eps_a_step"] for row in fuzz.drift.measure(3000)) < 4
