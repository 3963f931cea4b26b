"""The wire formats of model providers: reading their messages, and building their requests."""
