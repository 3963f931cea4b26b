"""The OpenHands SDK's folders: `reader` finds one, and `conversation` turns it into events."""
