"""The chat's page and widget, and the routes that they call."""
