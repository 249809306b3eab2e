"""What `serve` runs. Start at `wiring.py`; `scanner.py` is the main loop of one namespace."""
