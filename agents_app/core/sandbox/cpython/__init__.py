"""Real Python with its libraries, in a process that the operating system confines."""
