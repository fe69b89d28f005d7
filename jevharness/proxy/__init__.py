"""The HTTP servers: the proxy, decisions over HTTP, and the Jev API."""
