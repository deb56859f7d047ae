"""The REST API and the MCP endpoint."""
