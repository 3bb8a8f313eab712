"""Staging, the sandbox, process lifetime, output capture and egress."""
