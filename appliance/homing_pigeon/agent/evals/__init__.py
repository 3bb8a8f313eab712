"""`pigeon agent eval`: run YAML cases through the assistant on a real box, and check what it did."""
