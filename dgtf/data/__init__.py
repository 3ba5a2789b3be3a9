"""From files, to an index of (path, class, domain, split), to batches."""
