"""Finding, building and loading the C++ parts."""
