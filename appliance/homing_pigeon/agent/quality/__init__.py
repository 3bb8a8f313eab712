"""`pigeon agent quality`: score the assistant's finished turns, and propose repairs for its confident failures."""
