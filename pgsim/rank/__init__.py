"""What runs inside the processes of a job. It needs only torch and the standard library."""
