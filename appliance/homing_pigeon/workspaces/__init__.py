"""The folders that jobs work in, and safe access to the files that jobs left there."""
