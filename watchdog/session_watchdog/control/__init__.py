"""What an operator can ask or order. The command line and the web both call this."""
