"""Each public call timed beside what a user would pick instead."""
