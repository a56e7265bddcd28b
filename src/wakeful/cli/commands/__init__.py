"""The commands, by job. Each takes the invocation first, and may return an exit code."""
