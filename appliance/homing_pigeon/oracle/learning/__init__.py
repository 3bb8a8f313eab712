"""Scoring predictions, and the lessons drawn from them. A lesson shapes an opinion; it never allows or blocks a job."""

from homing_pigeon.oracle.learning.records import lesson_counts, lessons

__all__ = ["lesson_counts", "lessons"]
