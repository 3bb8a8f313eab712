"""Reading shell: the grammar, the meaning of words, and the command lines that start other commands."""
