"""The data sets that dgtf knows by name."""
