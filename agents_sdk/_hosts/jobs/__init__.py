"""`watch_jobs`: a file for each job queue."""
