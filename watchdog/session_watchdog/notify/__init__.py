"""`notify`: forwards alerts to chat, mail, pagers and webhooks."""
