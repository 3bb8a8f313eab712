"""Reading an extension before it runs, and holding it to its manifest."""
