"""Validates that a stored run may be resumed with the current space and objective."""
