"""Real servers for tests and benchmarks: each is thrown away, and listens on loopback only."""
