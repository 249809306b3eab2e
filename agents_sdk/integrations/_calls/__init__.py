"""What every integration shares: a library's call as a step, and how it is wrapped and paid for."""
