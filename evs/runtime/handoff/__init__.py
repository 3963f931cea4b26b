"""A session's working context as plain files, from which another session can go on."""
