"""The OpenHands SDK's folders: `state` loads one, and `conversation` turns it into events."""
