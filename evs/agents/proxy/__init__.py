"""`evs run`: a loopback proxy between a command and its model provider."""
