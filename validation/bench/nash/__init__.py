"""``nash``, against linear programming and regret matching."""
