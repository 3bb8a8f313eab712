"""The console: web pages on loopback for the owner, made from the operations of the control API."""
