"""Games, and the dense, sparse and matrix-free matrices behind them."""
