"""What a model is shown besides the run's own steps: earlier turns and attached files."""
