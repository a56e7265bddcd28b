"""The tools of MCP servers. Only `connection.py` and `stdio.py` import the `mcp` library."""
