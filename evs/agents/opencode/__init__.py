"""The OpenCode plugin: `plugin.js` calls `sidecar`; `intake` records, and `outgoing` renders."""
