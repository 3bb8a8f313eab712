"""Connections that the runner makes for a job: downloads and the proxy."""
