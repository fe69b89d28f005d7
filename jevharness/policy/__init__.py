"""Accept a proposed call or pass the request on. No I/O: serving and replay both run this."""
