"""Whether this installation can train."""
