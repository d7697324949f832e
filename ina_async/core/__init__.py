"""The data types that all layers share: spaces, trials, results and events."""
