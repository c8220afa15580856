"""The fault language: its catalogue, single specs and plan files."""
