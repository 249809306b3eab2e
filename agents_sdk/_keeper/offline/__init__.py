"""For `enforce_offline`: judges this process's sessions while no daemon can."""
