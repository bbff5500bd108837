"""The rows of the two GANs' tables, and the optimisers among them that must know the networks."""

from collections.abc import Callable
from typing import NamedTuple

from numerics.gan import GAN
from refimpl import Midpoint
from refimpl.optim.networks.layers import LayerMatrix
from refimpl.optim.optimizer import Optimizer
from validation.experiments.matrix_rivals import SOAP, Muon
from validation.experiments.task import Grid, Ladder, Method, Setting


def _matrices(model: GAN, setting: Setting) -> list[LayerMatrix]:
    """Those of both networks, of the generator as for our curvature, or the hidden ones as Muon's authors advise."""
    generator = model.generator.matrices
    discriminator = [matrix._replace(start=model.first + matrix.start) for matrix in model.discriminator.matrices]
    hidden = generator[1:-1] + discriminator[1:-1]
    return {"both": generator + discriminator, "generator": generator, "hidden": hidden}[setting["layers"]]


def _muon(model: GAN, setting: Setting) -> Optimizer:
    betas = (setting["beta1"], setting["decay"])
    matrices = _matrices(model, setting)
    return Muon(setting["eta"], matrices, betas, setting["iterations"], average="recent", backend=model.backend)


def _soap(model: GAN, setting: Setting) -> Optimizer:
    betas = (setting["beta1"], setting["decay"])
    matrices = _matrices(model, setting)
    return SOAP(setting["eta"], matrices, betas, setting["one_sided"], average="recent", backend=model.backend)


def _midpoint(model: GAN, setting: Setting) -> Optimizer:
    options = {name: value for name, value in setting.items() if name != "r1"}
    return Midpoint.for_networks(model.generator, model.discriminator, backend=model.backend, **options)


FOR_NETWORKS: dict[str, Callable[[GAN, Setting], Optimizer]] = {"networks": _midpoint, "muon": _muon, "soap": _soap}


class Ladders(NamedTuple):
    """Where the search for η starts for each family of methods, and that for the weight of R1."""

    plain: Ladder
    adam: Ladder
    matrix: Ladder
    ours: Ladder
    r1: Ladder


def _ours(ladders: Ladders) -> dict[str, Method]:
    """Our recipes, and each without its coupling. That leaves our curvature on plain Adam, which has no control."""
    with_r1: Grid = {"r1": ladders.r1, "eta": ladders.ours}
    without_r1: Grid = {"rank": (16, 32, 8), "eta": ladders.ours}
    uncoupled: Setting = {"coupling": None, "control": False}
    return {
        "midpoint": Method("networks", {"momentum": (0.5, 0.25)} | with_r1, {"coupling": "secant"}),
        "midpoint_no_coupling": Method("networks", {"momentum": (0.0, 0.25)} | with_r1, uncoupled),
        "midpoint_no_penalty": Method("networks", {"decay": (0.99, 0.95)} | without_r1, {"coupling": "product"}),
        "midpoint_no_penalty_no_coupling": Method(
            "networks", {"momentum": (0.0, 0.25), "decay": (0.99, 0.95)} | without_r1, uncoupled
        ),
    }


def _rivals(ladders: Ladders) -> dict[str, Method]:
    momentum: Grid = {"beta1": (0.5, 0.0)}
    adam: Grid = momentum | {"decay": (0.99, 0.999), "r1": ladders.r1, "eta": ladders.adam}
    matrix: Grid = momentum | {"r1": ladders.r1, "eta": ladders.matrix}
    muon: Grid = {"layers": ("generator", "both", "hidden"), "iterations": (5, 3)}
    soap: Grid = {"layers": ("generator", "both"), "one_sided": (True, False)}
    return {
        "adam_r1": Method("adam", adam),
        "extra_adam_r1": Method("extra_adam", adam),
        "muon_r1": Method("muon", muon | matrix, {"decay": 0.99}),
        "soap_r1": Method("soap", soap | matrix, {"decay": 0.99}),
        "gda": Method("gda", {"eta": ladders.plain}),
        "extragradient": Method("extragradient", {"eta": ladders.plain}),
    }


def ceilings(ladders: Ladders) -> dict[str, Method]:
    """The four ceilings at which an earlier study proposed to look for an explosion.

    The control keeps far below all four, so one recipe would take the same steps under each. So each gets another.
    """
    r1 = ladders.r1.middle
    return {
        "midpoint_eta_0.1": Method("networks", fixed={"eta": 0.1, "coupling": "secant", "r1": r1}),
        "midpoint_eta_1": Method("networks", fixed={"eta": 1, "coupling": "secant"}),
        "midpoint_eta_10": Method("networks", fixed={"eta": 10, "coupling": "product", "r1": r1}),
        "midpoint_eta_100": Method("networks", fixed={"eta": 100, "coupling": "product"}),
    }


def methods(ladders: Ladders) -> dict[str, Method]:
    """The rows of a GAN's table. The options are searched in the order of their grid, so η comes last."""
    return _ours(ladders) | _rivals(ladders)
