"""Solvers for the midpoint equation (I + hG) m = r. They work on G/unit and on rows scaled to about 1."""
