"""How values look, on the pages and in the admin."""
