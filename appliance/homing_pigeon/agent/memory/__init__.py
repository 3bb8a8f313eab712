"""What the assistant remembers of its owner: facts drawn from their own words, and found by meaning."""
