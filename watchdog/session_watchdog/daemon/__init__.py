"""What `serve` runs. Start at `wiring.py`; `scanner.py` is the main loop of one namespace.

A hang: `scanner` -> `tick_changes` -> `domain.judge` -> `domain.verdicts` -> store/apply.lua
(incident, event log, the agent's inbox) -> `relay` -> the broker -> `subscriber`.
"""
