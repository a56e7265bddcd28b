"""The HTTP server. Only `serve` loads it, since FastAPI is slow to import."""
