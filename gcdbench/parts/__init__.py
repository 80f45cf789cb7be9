"""Heads, losses, clustering and search: the parts that a method calls."""
