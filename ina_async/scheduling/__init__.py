"""Decides which trial starts next, in which order results are recorded, and when to stop."""
