"""Events, streams and the store that keeps them: the only authority on what happened."""
