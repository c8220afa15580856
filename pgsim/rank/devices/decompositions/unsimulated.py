"""How a decomposition refuses a call."""


class Unsimulated(Exception):
    """Names the feature of the operator that the decomposition lacks."""
