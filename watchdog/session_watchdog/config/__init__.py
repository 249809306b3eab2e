"""The settings: what each means, where it comes from, and how it is checked."""
