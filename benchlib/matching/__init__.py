"""Reading a server's response: which files, places and lines of the tree it holds."""
