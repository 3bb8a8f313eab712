"""Alerts and extensions."""
