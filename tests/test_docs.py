"""The docs' examples run, their links lead somewhere, and their generated parts are up to date."""

import re
from pathlib import Path

import pytest
from doc_examples import examples, run_examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, ROOT / "examples", tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http|#)([^)#\s]+\.\w+)[)#]", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_ci_runs_the_readmes_test_command():
    (command,) = [line for line in PAGES[0].read_text("utf-8").splitlines() if line.endswith("/tox")]
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()


def test_the_generated_parts_match_the_results():
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    from validation import pages

    for page in PAGES:
        assert pages.filled(page.read_text("utf-8")) == page.read_text("utf-8"), "run python -m validation pages"
