"""Charts, tables and the export of report notebooks."""
