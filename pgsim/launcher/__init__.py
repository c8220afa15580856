"""What `-n` runs inside the job in place of torchrun."""
