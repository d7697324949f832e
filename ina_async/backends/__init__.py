"""Backends, which evaluate the objective in coroutines, threads or worker processes."""
