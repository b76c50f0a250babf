"""Keyword search and a control, as small MCP servers that real servers are measured against."""
