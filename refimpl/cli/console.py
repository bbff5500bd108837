"""What the subcommands show on standard error."""

import sys


def printable(text: str) -> str:
    """``text`` with its control characters escaped, so that a file's name or contents cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    """Print one line on standard error."""
    print(f"cayley-midpoint: {printable(message)}", file=sys.stderr)
