"""A third party's program that carries messages to and from a pair of folders."""
