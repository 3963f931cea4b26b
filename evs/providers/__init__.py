"""What model vendors define: wire formats, streams, valid requests, prices and windows.

`anthropic`, `chat` and `responses` convert one format each, on top of `formats`.
`parser`, `requests` and `streams` read messages, request bodies and responses in any of them.
`adapter` and `repair` make a request valid, and `lint` checks one. `verbatim`
reproduces a request that another program built. `models`, `price_list` and `prompt_cache` hold
windows, prices and cache lifetimes.
"""
