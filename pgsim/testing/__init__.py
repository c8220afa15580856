"""Functions and marked tests as jobs."""
