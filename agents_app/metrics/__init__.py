"""`/metrics`, for Prometheus. Every figure is read from the database, so all web processes give the same answer."""
