"""In-memory indexes to sort, count and search a namespace. An unused one is dropped."""
