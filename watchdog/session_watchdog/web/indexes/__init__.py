"""What it takes to sort, count and search a namespace, kept in memory while someone looks."""
