"""The dashboard and its API. They run in a process of their own, which alone imports aiohttp."""
