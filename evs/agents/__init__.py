"""What is specific to an agent, an SDK or a framework.

- Logs: `readers` parse them, `importer` stores them, and `sample` makes one up. `context_diff`
  finds what changed between two requests.
- Sessions: `lookup` finds one by name, log file or project, and `gate` audits one for a test.
- Plugins: `claude_code`, `opencode` and `mcp`, with `plugins` and `install` to set them up.
- SDKs: `recording`, `summarisers` and `frameworks`.
"""
