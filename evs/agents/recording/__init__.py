"""Recording an agent from the requests that it sends, live or from a file."""
