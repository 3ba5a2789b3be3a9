"""Adapting a finished run to one site. docs/adapting.md has the method and its limits."""
