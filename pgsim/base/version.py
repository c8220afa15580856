"""The release, for the package's metadata and for reports."""

__version__ = "0.1.0"
