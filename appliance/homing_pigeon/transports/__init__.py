"""Pipes that carry text in and out. None of them sees a signing key."""
