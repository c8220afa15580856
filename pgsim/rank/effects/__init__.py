"""The effects of faults that are written in Python."""
