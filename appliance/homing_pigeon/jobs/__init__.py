"""A job's life on the box: its specification, submission, queue, approval and worker."""
