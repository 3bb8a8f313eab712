"""Scoring predictions, and the lessons drawn from them. A lesson shapes an opinion; it never allows or blocks a job."""
