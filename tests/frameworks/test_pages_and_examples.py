"""The adapters' pages, docstrings and example scripts run. Each script checks its own result."""

import doctest
import importlib
import runpy
import sys
from pathlib import Path

import pytest
import torch
from doc_examples import run_examples

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("page", ["pytorch.md", "jax.md"])
def test_pages(page, tmp_path, monkeypatch):
    run_examples(ROOT / "docs" / page, EXAMPLES, tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["torch.functions", "torch.parametrization", "torch.optimizer", "jax.functions"])
def test_docstrings(name):
    results = doctest.testmod(importlib.import_module(f"numerics.{name}"))
    assert results.attempted
    assert not results.failed


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("orthogonal_rnn.py", "It recalls"),
        ("instrumental_variables.py", "times Adam's"),
        ("debiasing.py", "times Adam's"),
        ("minibatch_noise.py --quick", "all samples"),
    ],
)
def test_scripts(command, printed, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", command.split())
    threads = torch.get_num_threads()
    try:
        runpy.run_path(str(EXAMPLES / sys.argv[0]), run_name="__main__")
    finally:
        torch.set_num_threads(threads)
    assert printed in capsys.readouterr().out
