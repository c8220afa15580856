"""`pgsim explore`: finds the faults that a job does not survive."""
