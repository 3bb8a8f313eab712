"""Transports, which carry messages in and out as text. None of them sees a signing key."""
