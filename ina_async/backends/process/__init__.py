"""The process backend: a pool of worker processes, built on joblib's loky executor."""
