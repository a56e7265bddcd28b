"""The HTTP server, tried over real loopback connections."""
