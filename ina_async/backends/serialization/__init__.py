"""Serializes an objective so that it behaves in a worker process as it does in the parent process.

`bundle` is the entry point. Code in `__main__` is pickled by value (`pickling`). The user's other
modules are imported from a snapshot of their source (`importer`), and their variables are then set
to the parent's values (`module_state`), with shared references preserved (`pickle_groups`).
That import leaves existing data unchanged (`import_guard`). Libraries get the parent's process-wide
settings when they are imported (`process_settings`). The worker keeps the environment that it has
inherited (`environment`), and writes where the parent does (`generated_paths`, `output_files`,
`standard_streams`).
"""
