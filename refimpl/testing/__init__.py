"""Check another implementation against the oracle, and learn what is wrong with it.

A ``check_`` function runs a candidate on seeded cases. A ``verify_`` function judges inputs and outputs that you
already have. Both return a :class:`Report`, and both have an ``assert_`` form that raises it on a failure.

To read the kit, start with ``checking.check``. It takes its cases from a kind in ``kinds``, has them judged in
``verdict``, and explains a failure in ``diagnosis``.
"""

from refimpl.testing.checking import replay
from refimpl.testing.checks import (
    assert_bilinear_step,
    assert_cayley,
    assert_cayley_gradients,
    assert_cayley_map,
    assert_discretization,
    assert_linearly_implicit_step,
    assert_nonlinear_step,
    assert_step,
    assert_step_gradients,
    assert_stiefel_cayley,
    assert_trajectory,
    assert_unitary_cayley,
    check_bilinear_step,
    check_cayley,
    check_cayley_gradients,
    check_cayley_map,
    check_discretization,
    check_linearly_implicit_step,
    check_nonlinear_step,
    check_step,
    check_step_gradients,
    check_stiefel_cayley,
    check_trajectory,
    check_unitary_cayley,
)
from refimpl.testing.report import ConformanceError, Report
from refimpl.testing.scope import Options
from refimpl.testing.verdict import InconclusiveError
from refimpl.testing.verification import assert_verify_cayley, assert_verify_step, verify_cayley, verify_step

__all__ = [
    "ConformanceError",
    "InconclusiveError",
    "Options",
    "Report",
    "assert_bilinear_step",
    "assert_cayley",
    "assert_cayley_gradients",
    "assert_cayley_map",
    "assert_discretization",
    "assert_linearly_implicit_step",
    "assert_nonlinear_step",
    "assert_step",
    "assert_step_gradients",
    "assert_stiefel_cayley",
    "assert_trajectory",
    "assert_unitary_cayley",
    "assert_verify_cayley",
    "assert_verify_step",
    "check_bilinear_step",
    "check_cayley",
    "check_cayley_gradients",
    "check_cayley_map",
    "check_discretization",
    "check_linearly_implicit_step",
    "check_nonlinear_step",
    "check_step",
    "check_step_gradients",
    "check_stiefel_cayley",
    "check_trajectory",
    "check_unitary_cayley",
    "replay",
    "verify_cayley",
    "verify_step",
]
