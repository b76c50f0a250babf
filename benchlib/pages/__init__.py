"""Text, tables and charts, and the export of report notebooks."""
