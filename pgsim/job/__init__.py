"""Checks a run's options, and supervises its job from outside."""
