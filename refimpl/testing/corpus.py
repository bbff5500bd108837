"""The cases that a candidate must answer."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from refimpl.testing.case import SCALED, Case
from refimpl.testing.kinds import Kind
from refimpl.testing.scope import Scope


def corpus(kind: Kind, scope: Scope) -> list[Case]:
    """The cases of one kind that a scope calls for."""
    # The tolerances and the array library do not shape the cases, so checks that differ only in them share the work.
    return select(_made(kind, replace(scope, rtol=0.0, atol=0.0, array="numpy")), scope)


@lru_cache(maxsize=64)
def _made(kind: Kind, scope: Scope) -> tuple[Case, ...]:
    cases = (case for draft in kind.plan(scope).drafts() for case in kind.cases(draft))
    return tuple(replace(case, id=_id(number, case)) for number, case in enumerate(select(cases, scope)))


def select(cases: Iterable[Case], scope: Scope) -> list[Case]:
    """Those within the scope. A trajectory ends before its first step that is not."""
    selected = []
    unbroken = True
    for case in cases:
        unbroken = (unbroken or case.step == 0) and _admits(scope, case)
        if unbroken:
            selected.append(case)
    return selected


def _admits(scope: Scope, case: Case) -> bool:
    # An absolute tolerance presumes inputs of an ordinary size. On huge ones a solver might never reach it.
    if scope.atol and SCALED in case.traits:
        return False
    return scope.admits_size(case.n) and scope.admits_stiffness(case.stiffness)


def _id(number: int, case: Case) -> str:
    """Its number and a hash of its inputs. It is a valid name for a field or a variable in any common language."""
    digest = hashlib.sha256()
    for value in case.inputs.values():
        digest.update(np.asarray(value, "<c16" if np.iscomplexobj(value) else "<f8").tobytes())
    return f"c{number:03}_{digest.hexdigest()[:8]}"
