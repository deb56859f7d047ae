"""What declared tools run against."""
