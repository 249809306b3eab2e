"""A session for each request of a web server, and for each job of a worker."""
