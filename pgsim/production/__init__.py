"""`pgsim diagnose`: what a real job left behind, read into the history that a simulated one has."""
