"""The model clients and MCP, with the formats of their replies."""
