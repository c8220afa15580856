"""What a power loss does to files. It needs only the standard library, as power_cut.py does."""
