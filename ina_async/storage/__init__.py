"""A run as an append-only log of records, and the stores that persist such a log.

`protocol` defines records and the `Store` interface. `run_log` is the only code that appends
records or replays them: `Engine` and `Search` write through it, and all readers read through it.
`event_projection` derives the events of a run from its records.
"""
