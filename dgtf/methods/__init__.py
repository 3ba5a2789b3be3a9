"""The methods. Each module or package here is one, and its name is the `method.name` of a recipe."""
