"""Calling a candidate: on one case, along a trajectory, or on a batch of either."""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from refimpl.testing.case import TWO_AXES, Case, Inputs
from refimpl.testing.kinds import Kind
from refimpl.testing.libraries import Candidate, Library
from refimpl.testing.outcome import Answer, Fault, UnreadableError, quoted

Run = tuple[Case, ...]
"""The steps of a trajectory, or a single case."""

BATCH_SHAPES = ((2, 3), (4,), (3,), (2, 2), (2,), (3, 1), (1,))
"""Batches take these shapes by turns. An axis of length 1, or of a matrix's size, invites wrong broadcasting."""


@dataclass(frozen=True)
class Batch:
    """Runs that the candidate gets together. A run without batch axes has the shape ()."""

    runs: Sequence[Run]
    shape: tuple[int, ...] = ()

    def steps(self) -> Iterator[tuple[Case, ...]]:
        """For each call of the candidate, the cases in it."""
        return zip(*self.runs, strict=True)

    def stacked(self, parts: Sequence[Inputs]) -> Inputs:
        """The arrays of each name, stacked along the batch axes. A float is shared."""
        stacked = dict(parts[0])
        for name, value in parts[0].items():
            if self.shape and not isinstance(value, float):
                stacked[name] = np.stack([part[name] for part in parts]).reshape(self.shape + value.shape)
        return stacked


def runs_of(cases: Iterable[Case]) -> list[Run]:
    runs: list[Run] = []
    for case in cases:
        if case.step == 0:
            runs.append((case,))
        else:
            runs[-1] += (case,)
    return runs


def mixed_batches(runs: Iterable[Run]) -> Iterator[Batch]:
    """Batches of runs that agree in their shapes and their step size, and differ in all else."""
    groups: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        shapes = tuple(np.shape(value) for value in run[0].inputs.values())
        groups[shapes, run[0].step_size, len(run)].append(run)

    batch_shapes = itertools.cycle(BATCH_SHAPES)
    for group in groups.values():
        # An id ends in a hash. In that order, mild and stiff cases stand side by side.
        waiting = sorted(group, key=lambda run: run[0].id[::-1])
        while waiting:
            shape = next(batch_shapes)
            if math.prod(shape) > len(waiting):
                shape = (1,) * (len(shape) - 1) + (len(waiting),)
            count = math.prod(shape)
            members = waiting[:count]
            waiting = waiting[count:]
            if len(shape) == 2:
                members = [tuple(replace(case, traits=(*case.traits, TWO_AXES)) for case in run) for run in members]
            yield Batch(members, shape)


@dataclass(frozen=True)
class Caller:
    """A candidate, and what is needed to call it."""

    kind: Kind
    fn: Candidate
    library: Library

    def answers(self, batches: Iterable[Batch]) -> list[Answer]:
        answers = []
        with self.undisturbed():
            for batch in batches:
                call = self.kind.caller(self.fn, self.library)
                for cases in batch.steps():
                    answers += self._answers_to(call, batch, cases)
        return answers

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """A filter that raises warnings must not turn a stiff case into a failure."""
        with warnings.catch_warnings(), np.errstate(all="ignore"), self.library.settings():
            warnings.simplefilter("ignore")
            yield

    def _answers_to(self, call: Callable[[Inputs], object], batch: Batch, cases: Sequence[Case]) -> list[Answer]:
        inputs = batch.stacked([case.inputs for case in cases])
        arguments = self.kind.arguments(inputs, self.library)
        try:
            returned = self.library.finished(call(arguments))
        except (Exception, SystemExit) as error:
            fault = Fault("raised", f"raised {quoted(error)}", error)
            return [Answer(case, fault=fault) for case in cases]

        answers = read_answers(self.kind, returned, cases, batch.shape)
        arrays = (name for name, value in inputs.items() if not isinstance(value, float))
        mutated = tuple(name for name in arrays if self.library.was_changed(arguments[name], inputs[name]))
        return [replace(answer, mutated=mutated) for answer in answers] if mutated else answers


def read_answers(kind: Kind, returned: object, cases: Sequence[Case], batch: tuple[int, ...]) -> list[Answer]:
    """The answers in what a candidate returned. If it cannot be read, each of them is that fault."""
    try:
        return kind.answers(kind.read(returned, cases[0]), cases, batch)
    except UnreadableError as error:
        fault = error.fault
    except Exception as error:  # Converting an object of any type may raise anything.
        fault = Fault(
            "type", f"returned something that cannot be read as {', '.join(cases[0].expected)}: {quoted(error)}"
        )
    return [Answer(case, fault=fault) for case in cases]
