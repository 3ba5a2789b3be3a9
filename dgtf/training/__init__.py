"""From a recipe and an index to a run folder."""
