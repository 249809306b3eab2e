"""The picture of a stuck session: built, masked and cut to size inside the agent's process."""
