"""The OpenCode plugin: `plugin.js`, the process that it talks to, and their installation."""
