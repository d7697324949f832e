"""Real training of common models on public tables."""
