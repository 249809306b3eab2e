"""Our side. Each module has `measure(options)`, which returns its figures as JSON."""
