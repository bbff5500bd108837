"""The calls on affine games: cayley, skew_schur, step, advance and solve."""
