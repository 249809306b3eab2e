"""What `recover` saves: the same seeded stalls, met in three ways, in three agent frameworks."""
