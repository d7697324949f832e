"""Keeps a module's top-level code from modifying existing data when a worker runs it again.

A script imports a module once. Each worker imports it again, possibly while trials add to the data
that the module resets. The import cannot be omitted, since it creates connections and registers
things with libraries, so it runs without its writes. `guard` is the entry point, `protection`
decides what is protected, and `files`, `databases`, `commands` and `exit_handlers` skip the writes.
`statements` continues an import that fails because it is repeated.
"""
