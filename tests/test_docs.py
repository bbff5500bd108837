"""The examples in the docs run, in order, in one folder and one namespace for each page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    """The README's shell commands start tox and the validation, which have tests of their own."""
    kinds = "python" if page.name == "README.md" else "python|sh"
    return re.findall(rf"^```({kinds})\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    for needed in set(re.findall(r"^import (autograd)", page.read_text("utf-8"), re.MULTILINE)):
        pytest.importorskip(needed)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif shutil.which("cc") or "cc " not in code:
            assert subprocess.run(["sh", "-ec", code]).returncode == 0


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
