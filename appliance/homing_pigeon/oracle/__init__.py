"""The part of the box that works for its owner."""
