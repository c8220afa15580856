"""Reads what the ranks recorded. Nothing here knows the plan."""
