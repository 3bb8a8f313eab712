"""Typed settings, profiles and reloading."""
