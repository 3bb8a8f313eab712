"""An HTTP queue that the runner polls and senders post to."""
