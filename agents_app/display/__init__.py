"""What the run pages and the admin share: formatting values, Markdown, charts and JSON inputs."""
