"""The session as users see it: its entry, steps, locks and spending."""
