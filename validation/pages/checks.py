"""The tables of the claims, of the fuzz run and of the other libraries."""

import ast
from pathlib import Path

from validation import storage
from validation.pages.origin import measured_on
from validation.tables import markdown


def table(name: str, key: str) -> str:
    """A table that a result file holds as rows of text."""
    result = storage.recorded(name)
    origin = measured_on(result.get("hardware"), result["versions"])
    return f"{origin}\n\n{markdown(result[key])}"


def fuzz(name: str) -> str:
    """The counts of the fuzz run's outcomes, and the drift of its long runs."""
    result = storage.recorded(name)
    counts = [["call", "right", "refused", "wrong"]]
    for call, outcomes in result["counts"].items():
        counts.append([call, *(f"{outcomes[outcome]:,}" for outcome in counts[0][1:])])
    drift = [["n", "η‖G‖", "dtype", f"change of ‖x‖ in {result['steps']:,} steps", "eps a step"]]
    for run in result["drift"]:
        drift.append(
            [str(run["n"]), f"{run['eta']:g}", run["dtype"], f"{run['drift']:.1e}", f"{run['eps_a_step']:.2f}"]
        )
    size = f"These are {result['cases']:,} cases, on {' and '.join(result['backends'])}."
    origin = measured_on(result["hardware"], result["versions"])
    return "\n\n".join([markdown(counts), markdown(drift), f"{size} {origin}"])


def adapters() -> str:
    """The source of the adapters in ``ports.py``. It is read and not imported, since that needs PyTorch and JAX."""
    source = (Path(__file__).parents[1] / "ports.py").read_text("utf-8")
    functions = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef) and node.name != "main":
            functions.append(str(ast.get_source_segment(source, node)))
    return "```py\n" + "\n\n\n".join(functions) + "\n```"
