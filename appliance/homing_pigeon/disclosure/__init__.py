"""What a sender learns about a job: views, redaction and queries."""
