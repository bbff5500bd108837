"""Running the examples of a Markdown page: its python and sh blocks, in order, in one folder and one namespace."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_OPTIONAL_IMPORT = re.compile(r"^(?:import|from) (autograd|jax|matplotlib|numba|torch)\b", re.MULTILINE)
_COMPILER_CALL = re.compile(r"^cc ", re.MULTILINE)


def examples(page):
    """The language and the code of each block."""
    blocks = _BLOCK.findall(page.read_text("utf-8"))
    if page.name == "README.md":
        # Its shell commands start tox and the validation, which have tests of their own.
        return [(language, code) for language, code in blocks if language == "python"]
    return blocks


def run_examples(page, example_files, folder, monkeypatch):
    """Run them in ``folder``, which gets a copy of ``example_files`` as ``examples``.

    The test is skipped from the first block that imports an optional library which is not installed.
    """
    shutil.copytree(example_files, folder / "examples")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {}
    for language, code in examples(page):
        if language == "python":
            for library in _OPTIONAL_IMPORT.findall(code):
                pytest.importorskip(library)
            exec(compile(code, page.name, "exec"), namespace)
        elif shutil.which("cc") or not _COMPILER_CALL.search(code):
            subprocess.run(["sh", "-ec", code], check=True)
