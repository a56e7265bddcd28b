"""Facts that agents share, kept in scopes."""
