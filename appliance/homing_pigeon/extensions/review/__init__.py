"""Read an extension's code before it runs, and check it against its manifest."""
