"""Check another implementation against the oracle, and learn what is wrong with it.

Each ``check_`` function takes the candidate, and the keywords ``dtype``, ``seed``, ``rtol``, ``eta_range`` and
``sizes``. It returns a :class:`Report`. The ``assert_`` form raises that report if the candidate fails.
Candidates get NumPy arrays and a float η, and may return anything that ``np.asarray`` accepts.
"""

from collections.abc import Callable
from typing import Any

from refimpl.testing.checking import check
from refimpl.testing.report import ConformanceError as ConformanceError
from refimpl.testing.report import Report

Check = Callable[..., Report]


def _forms(kind: str, signature: str) -> tuple[Check, Check]:
    def checking(fn: Callable[..., Any], *, dtype: Any = float, **options: Any) -> Report:
        return check(kind, fn, dtype=dtype, **options)

    def asserting(fn: Callable[..., Any], *, dtype: Any = float, **options: Any) -> Report:
        __tracebackhide__ = True
        if not (report := check(kind, fn, dtype=dtype, **options)).passed:
            raise ConformanceError(report)
        return report

    for function, verb in ((checking, "check"), (asserting, "assert")):
        function.__name__ = function.__qualname__ = f"{verb}_{kind}"
        function.__doc__ = f"{verb.capitalize()} a candidate: {signature}. See the module for the options."
    return checking, asserting


check_step, assert_step = _forms("step", "fn(G, c, x, eta) -> next x")
check_bilinear_step, assert_bilinear_step = _forms("bilinear_step", "fn(A, a, b, u, v, eta) -> next u, v")
check_cayley, assert_cayley = _forms("cayley", "fn(G, eta) -> R")
check_trajectory, assert_trajectory = _forms("trajectory", "fn(eta) -> stepper(A, a, b, u, v) -> next u, v")
check_linearly_implicit_step, assert_linearly_implicit_step = _forms(
    "linearly_implicit_step", "fn(G, c, B, x, eta) -> x − η(I + hJ(x))⁻¹F(x), for F(x) = Gx + c + Bᵀ(Bx)³"
)
check_nonlinear_step, assert_nonlinear_step = _forms(
    "nonlinear_step", "fn(G, c, B, x, eta) -> the x⁺ = x − ηF((x + x⁺)/2), for F(x) = Gx + c + Bᵀ(Bx)³"
)
check_step_gradients, assert_step_gradients = _forms(
    "step_gradients", "fn(G, c, x, eta, cotangent) -> the gradients in G, c, x and eta, any of them None"
)
check_cayley_gradients, assert_cayley_gradients = _forms(
    "cayley_gradients", "fn(G, eta, cotangent) -> the gradients in G and eta, either of them None"
)
