"""Put on PYTHONPATH for the processes of a job."""
