"""The kinds of task, behind one protocol."""
