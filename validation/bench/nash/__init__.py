"""``nash``, against linear programming and regret matching.

``games`` makes the payoff matrices, ``peers`` sets up the other solvers, and ``races`` times them all.
"""
