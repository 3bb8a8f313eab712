"""Showing, from this computer, that the mailbox and the box really work."""
