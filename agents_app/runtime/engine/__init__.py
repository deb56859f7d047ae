"""What a worker does with a run that it has claimed. Start reading at `loop`."""
