"""Turns an OpenAPI file into the entries of a definition file."""
