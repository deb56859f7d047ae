"""The code that parses images and PDFs. It runs in a process of its own, and imports nothing from this project."""
