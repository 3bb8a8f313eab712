"""The path of a job, wired together."""
