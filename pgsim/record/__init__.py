"""The files in which the job and its supervisor meet. Nothing here knows the plan."""
