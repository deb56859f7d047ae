"""What a host project adds to its own admin pages."""
