"""An MCP server: its build, its index, its process and its tools."""
