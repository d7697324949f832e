"""Runs a search: the `Engine`, the ask-and-tell `Search`, and the event bus."""
