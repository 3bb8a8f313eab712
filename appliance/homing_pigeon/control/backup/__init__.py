"""Back up a box to one file, and restore it. Both run in the owner's own process, with the owner's access to files."""
