"""The midpoint optimiser for nonlinear games."""
