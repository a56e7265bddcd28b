"""Real worker processes, killed with SIGKILL at named points."""
