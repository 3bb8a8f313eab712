"""Email: one mailbox, read over IMAP and answered over SMTP or its stand-ins."""
