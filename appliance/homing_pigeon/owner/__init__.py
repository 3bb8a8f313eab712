"""The owner's line: paging, approval and chat."""
