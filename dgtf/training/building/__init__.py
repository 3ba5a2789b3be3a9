"""From a recipe to a compiled method."""
