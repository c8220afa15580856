"""Running a job from outside: its processes, its folder and its report."""
