"""Erasing what is stored of a user, an account or a thread, and letting a user be deleted."""
