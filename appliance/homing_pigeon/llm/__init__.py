"""The client for the owner's local model."""
