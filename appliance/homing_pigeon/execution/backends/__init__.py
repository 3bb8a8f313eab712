"""The ways to start a job's processes: in bubblewrap, or with no sandbox."""
