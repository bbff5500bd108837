"""The claims made for the method: M1 to M6 on its mechanism, and P1 to P4 from the paper."""
