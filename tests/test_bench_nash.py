"""The benchmark group "nash": its peers are right, and a peer that is stopped gives only a lower bound."""

from functools import partial

import pytest

from validation import pages, storage
from validation.__main__ import main
from validation.bench.nash import games, peers, races
from validation.pages import mixed


@pytest.mark.parametrize("name", peers.PEERS)
def test_each_peer_solves_a_game(name):
    if name not in peers.installed():
        pytest.skip(f"{name} is not installed")
    A = games.gaussian(8, seed=1)[:5]
    assert peers.relative_gap(A, *peers.PEERS[name](A)(10.0)) < 1e-9


def test_the_quick_form_fills_its_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(peers, "installed", lambda: peers.HIGHS[:1])
    assert main(["bench", "--quick", "--backend", "numpy", "--only", "nash", "--out", str(tmp_path)]) == 0
    (row,) = storage.load(tmp_path / "bench-nash.json")["large"]
    assert row["peers"][peers.HIGHS[0]]["outcome"] == "reached"
    monkeypatch.setattr(storage, "RESULTS", tmp_path)
    tables = pages.filled("<!-- generated: nash --><!-- end -->")
    assert all(text in tables for text in ("| random | 40 |", "geometric mean", "| 2 × 2 |", "sparse game"))


def test_a_peer_that_is_stopped_gives_a_lower_bound():
    stopped = races.time_peer(peers.HIGHS[0], partial(games.gaussian, 300, 1), limit=0.001)
    assert (stopped["outcome"], stopped["seconds"]) == ("out of time", 0.001)
    finished = {"seconds": 0.004, "outcome": "reached", "gap": 0.0}
    rows = [{"seconds": 0.0005, "peers": {"peer": peer}} for peer in (stopped, finished)]
    assert str(mixed.ratio(rows[1], ["peer"])) == "8"
    assert str(mixed.mean_ratio(rows, ["peer"])) == "≥ 4"
