"""What makes the midpoint step fast, and what it trains. Each module imports its own optional library."""
