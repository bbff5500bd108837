"""What every layer shares: array types, input checks, scaling and errors."""
