"""Judging inputs and outputs that the user already has."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core.arrays import Array
from refimpl.testing import own_data
from refimpl.testing.case import OFFSET, Case, Inputs, Outputs
from refimpl.testing.checking import written_out
from refimpl.testing.checks import asserting
from refimpl.testing.diagnosis import diagnose
from refimpl.testing.drafts import LEVELS, error_scale, spectral_norm
from refimpl.testing.kinds import KINDS, Kind
from refimpl.testing.kinds.kind import certified_map, certified_rows
from refimpl.testing.kinds.steps import step_scale
from refimpl.testing.likeness import indistinguishable, with_likeness_test
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import Answer, Outcome
from refimpl.testing.precision import Precision
from refimpl.testing.report import Report
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import Tolerance

WIDEST_TOLERANCE = 0.25
"""However stiff a step is, an output that is off by more than this does not pass."""

Index = tuple[int, ...]


def verify_cayley(G: ArrayLike, eta: ArrayLike, R: ArrayLike, *, dtype: object = None) -> Report:
    """Say whether R is the Cayley transform (I + hG)⁻¹(I − hG) of G, where h = η/2.

    Parameters
    ----------
    G : array, shape (..., n, n)
        Matrices that are skew up to the rounding of ``dtype``. Any array may be NumPy's, PyTorch's, JAX's or CuPy's.
    eta : float or array, shape (...)
        The step sizes. They may be negative, as in the report of :func:`check_cayley_map`.
    R : array, shape (..., n, n)
        The outputs to be judged. The inputs broadcast to their batch shape.
    dtype : dtype or str, optional
        The precision in which R was computed. It defaults to R's own.

    Returns
    -------
    Report
        ``worst`` is the index of the worst matrix, and ``error`` and ``tolerance`` are its own.

    Examples
    --------
    >>> import numpy as np
    >>> J = np.array([[0.0, 1], [-1, 0]])
    >>> R = np.array([[0.6, -0.8], [0.8, 0.6]])
    >>> verify_cayley(J, 1.0, R).passed
    True
    >>> report = verify_cayley(J, 1.0, [R, R.T, R])
    >>> report.passed, report.worst
    (False, (1,))
    """
    precision = own_data.precision_for(R, dtype)
    generators = own_data.skew_matrices(G, precision)
    n = generators.shape[-1]
    outputs = own_data.output_array(R, "R", (n, n))
    batch = outputs.shape[:-2]
    generators = own_data.spread(generators, "G", batch, (n, n))
    etas = own_data.spread(own_data.finite(eta, "eta"), "eta", batch, ())

    answers = {}
    for index in np.ndindex(batch):
        matrix = generators[index]
        step_size = float(etas[index])
        expected, bound = certified_map(matrix, step_size)
        inputs = {"G": matrix, "eta": step_size}
        case = _case(index, inputs, {"R": expected}, math.sqrt(n), bound, spectral_norm(matrix))
        answers[index] = Answer.of(case, {"R": outputs[index]})
    return _verify(KINDS["cayley"], precision, answers)


def verify_step(
    G: ArrayLike, c: ArrayLike | None, x: ArrayLike, eta: ArrayLike, x_next: ArrayLike, *, dtype: object = None
) -> Report:
    """Say whether ``x_next`` is the midpoint step from x on the field F(x) = Gx + c.

    Parameters
    ----------
    G : array, shape (..., n, n)
        Matrices that are skew up to the rounding of ``dtype``. Any array may be NumPy's, PyTorch's, JAX's or CuPy's.
    c : array, shape (..., n), or None
        The constant terms. None stands for zero.
    x : array, shape (..., n)
        The states before the step.
    eta : float or array, shape (...)
        The step sizes.
    x_next : array, shape (..., n)
        The outputs to be judged. The inputs broadcast to their batch shape.
    dtype : dtype or str, optional
        The precision in which ``x_next`` was computed. It defaults to its own.

    Returns
    -------
    Report
        ``worst`` is the index of the worst step, and ``error`` and ``tolerance`` are its own.

    Examples
    --------
    >>> verify_step([[0, 1], [-1, 0]], None, [1, 0], 1.0, [0.6, -0.8]).mistakes
    ('reversed_sign',)
    """
    precision = own_data.precision_for(x_next, dtype)
    generators = own_data.skew_matrices(G, precision)
    n = generators.shape[-1]
    outputs = own_data.output_array(x_next, "x_next", (n,))
    batch = outputs.shape[:-1]
    generators = own_data.spread(generators, "G", batch, (n, n))
    offsets = own_data.spread(np.zeros(n) if c is None else own_data.finite(c, "c"), "c", batch, (n,))
    states = own_data.spread(own_data.finite(x, "x"), "x", batch, (n,))
    etas = own_data.spread(own_data.finite(eta, "eta"), "eta", batch, ())

    answers = {}
    for indices in _sharing(batch, generators, offsets, etas):
        matrix = generators[indices[0]]
        offset = offsets[indices[0]]
        step_size = float(etas[indices[0]])
        norm = spectral_norm(matrix)
        rows = np.array([states[index] for index in indices])
        for index, expected, bound in zip(indices, *certified_rows(matrix, offset, rows, step_size), strict=True):
            inputs = {"G": matrix, "c": offset, "x": states[index], "eta": step_size}
            scale = error_scale(step_scale(states[index], expected), precision)
            case = _case(index, inputs, {"x": expected}, scale, float(bound), norm)
            answers[index] = Answer.of(case, {"x": outputs[index]})
    return _verify(KINDS["step"], precision, answers)


assert_verify_cayley = asserting(verify_cayley)
assert_verify_step = asserting(verify_step)


def _sharing(batch: Index, *arrays: Array) -> Iterable[list[Index]]:
    """The batch in groups that have the same entries of these arrays, so that a group costs one factorisation."""
    # An array that was broadcast along an axis has a stride of 0 there.
    varying = [axis for axis in range(len(batch)) if any(array.strides[axis] for array in arrays)]
    groups = defaultdict(list)
    for index in np.ndindex(batch):
        groups[tuple(index[axis] for axis in varying)].append(index)
    return groups.values()


def _case(index: Index, inputs: Inputs, expected: Outputs, scale: float, bound: float, norm: float) -> Case:
    stiffness = abs(inputs["eta"]) * norm
    level = next((level for level in LEVELS if stiffness <= level), LEVELS[-1])
    traits = (OFFSET,) if np.any(inputs.get("c", 0)) else ()
    scales = dict.fromkeys(expected, scale)
    return Case(str(list(index)), inputs, expected, scales, bound, len(inputs["G"]), level, stiffness, traits)


def _verify(kind: Kind, precision: Precision, answers: dict[Index, Answer]) -> Report:
    tolerance = Tolerance(precision)
    indices = {answer.case.id: index for index, answer in answers.items()}
    outcomes = [
        Outcome(answer, min(tolerance.allowed(answer.case), WIDEST_TOLERANCE), judged=True)
        for answer in answers.values()
    ]

    with np.errstate(all="ignore"):
        findings = diagnose(kind, Scope(precision), outcomes)
        if not findings:
            outcomes, findings = with_likeness_test(kind, precision, outcomes)
        unseen = () if findings else indistinguishable(kind, outcomes)
    failed = [outcome for outcome in outcomes if outcome.failed]
    if failed and all(WIDEST_TOLERANCE < outcome.error <= tolerance.allowed(outcome.case) for outcome in failed):
        text = f"The failing steps are so stiff that rounding in {precision.name} alone may leave no right digit."
        findings.append(Finding("too_stiff", text))

    def code_for(failing: Outcome) -> str:
        place = f" at index {failing.case.id} of the batch" if indices[failing.case.id] else ""
        return written_out(kind, outcomes, failing) or f"# Your own inputs{place}."

    report = Report.of(kind, Scope(precision), outcomes, findings, code_for)
    return replace(report, worst=indices[str(report.worst)], indistinguishable=unseen)
