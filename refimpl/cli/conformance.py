"""The arguments that ``cayley-midpoint vectors`` and ``cayley-midpoint check`` share."""

import argparse

from refimpl._core import inputs

_KINDS = (
    "step (default), bilinear_step, cayley, trajectory, linearly_implicit_step, nonlinear_step, "
    "step_gradients or cayley_gradients"
)


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kind", help=_KINDS)
    parser.add_argument("--dtype", help="float64 (default), float32, float16 or bfloat16")
    parser.add_argument("--seed", type=int, help="of the cases (default: 0)")


def corpus(options: argparse.Namespace) -> tuple[str, str, int]:
    return options.kind or "step", options.dtype or "float64", inputs.count(options.seed or 0, "--seed", 0)
