"""The exit codes of the `ina` command."""

SUCCESS = 0
FAILURE = 1
USAGE_ERROR = 2
#: Differs from `FAILURE`, so that a loop around `ina ask` can distinguish completion from an error.
SPACE_EXHAUSTED = 3
#: 128 + SIGINT, by shell convention.
INTERRUPTED = 130
#: 128 + SIGPIPE, by shell convention.
BROKEN_PIPE = 141
