"""What a tool or a connection looks like when it is declared in a file or the admin, without code."""
