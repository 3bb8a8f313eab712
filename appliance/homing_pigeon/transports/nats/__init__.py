"""NATS: one runner on a core subject, or a fleet on a JetStream work queue."""
