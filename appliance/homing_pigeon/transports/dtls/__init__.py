"""A direct DTLS session. The only transport that listens."""
