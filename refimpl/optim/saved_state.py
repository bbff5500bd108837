"""An optimiser's state as a flat mapping of NumPy arrays, which ``np.savez`` stores without pickling.

=====================  ==========================================================================
``format``             2
``optimizer``          the name of the class
``eta``                the step size as it was last set
``option.NAME``        each option, with None as the text "None". Format 1 has no options.
``steps``              the number of steps taken
``shape``, ``bytes``   of x and of one of its entries, once there has been a step
any other name         what a metric, a control, an average or a baseline has learned
=====================  ==========================================================================
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core.arrays import Array, to_host

State: TypeAlias = dict[str, Array]
"""What an optimiser has learned. A step replaces entries and never writes into one, so that it can be undone."""

Options: TypeAlias = dict[str, ArrayLike | None]

FORMAT = 2
_READABLE_FORMATS = (1, 2)
_OPTION = "option."

_NOTES = ("coarse",)
"""Entries that only some steps leave."""


class Saved(NamedTuple):
    format: int
    eta: np.ndarray
    learned: State


def pack(optimizer: str, eta: np.ndarray, options: Options, learned: State) -> dict[str, np.ndarray]:
    """Copies on the host."""
    saved = {"format": np.array(FORMAT), "optimizer": np.array(optimizer), "eta": eta.copy()}
    for name, option in options.items():
        saved[_OPTION + name] = _stored(option)
    for name, value in learned.items():
        saved[name] = np.array(to_host(value))
    return saved


def unpack(state: Mapping[str, ArrayLike], optimizer: str, options: Options) -> Saved:
    """Read a state, which must be that of this optimiser with these options."""
    entries = {name: np.array(value) for name, value in state.items()}
    require_entries(entries, ("format", "optimizer", "eta", "steps"))
    version = entries.pop("format").item()
    if version not in _READABLE_FORMATS:
        raise ValueError(f"This state has format {version}, but formats up to {FORMAT} can be read. Upgrade refimpl.")
    owner = str(entries.pop("optimizer"))
    if owner != optimizer:
        raise ValueError(f"This is a state of {owner}, not of {optimizer}. Restore it into {owner}.")
    if version > 1:
        require_entries(entries, [_OPTION + name for name in options])
        recorded = {name: entries.pop(_OPTION + name) for name in options}
        _require_same_options(recorded, options)
    return Saved(version, entries.pop("eta"), entries)


def require_entries(entries: Collection[str], names: Collection[str]) -> None:
    missing = [name for name in names if name not in entries]
    if missing:
        raise ValueError(
            f"This state lacks {', '.join(missing)}. Pass all that state() gave, "
            "to an optimiser made with the options that it was saved with."
        )


def require_no_other_entries(entries: Collection[str], names: Collection[str]) -> None:
    unused = [name for name in entries if name not in names and name not in _NOTES]
    if unused:
        raise ValueError(
            f"This state holds {', '.join(unused)}, which an optimiser with these options has no use for. "
            "Make the optimiser with the options that it was saved with."
        )


def _stored(option: ArrayLike | None) -> np.ndarray:
    return np.array("None" if option is None else option)


def _require_same_options(recorded: Mapping[str, np.ndarray], options: Options) -> None:
    differences = []
    for name, option in options.items():
        present = _stored(option)
        if not np.array_equal(recorded[name], present):
            differences.append(f"{name} was {recorded[name]} and is now {present}")
    if differences:
        raise ValueError(
            f"This state was saved with other options: {'; '.join(differences)}. "
            "Make the optimiser with the options that it was saved with."
        )
