"""One module per wire format. Each writes a request, joins a stream and reads a reply, without I/O."""
