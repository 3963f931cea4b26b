"""Taking text out of the store for good, and keeping agents' logs from bringing it back."""
