"""Each session's workspace of named, versioned texts."""
