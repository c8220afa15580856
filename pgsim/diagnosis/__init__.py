"""Says why a job went wrong, from what its ranks did. Nothing here knows the plan."""
