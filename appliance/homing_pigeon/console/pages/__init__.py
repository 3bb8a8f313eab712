"""One module for each section of the console. Each has `ROUTES`: its pages, and the actions of their buttons."""
