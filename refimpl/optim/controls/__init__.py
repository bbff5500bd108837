"""Step controls. Each makes a trial step for a given step size, says how far off it is, and plans the next size."""
