"""Recording a live agent: `client` captures an SDK's requests, and `recorder` writes them."""
