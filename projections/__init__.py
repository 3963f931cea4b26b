"""Read models computed from events. They read through the log and never append to it."""
