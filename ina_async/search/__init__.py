"""The ask-and-tell state machine of the algorithm. It reads no clock and performs no I/O."""
