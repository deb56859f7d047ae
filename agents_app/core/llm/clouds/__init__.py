"""Azure, Bedrock and Vertex: the vendors' own formats, at other addresses and with other credentials."""
