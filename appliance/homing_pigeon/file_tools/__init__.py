"""Read, search, change and move a workspace's files for a sender, within its view and without running a program."""
