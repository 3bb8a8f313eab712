"""One module for each verb of the wire protocol."""
