"""Reach the owner and hear from them: paging, approval cards and chat."""
