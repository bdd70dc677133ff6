"""Prioritized replay, and the limiter that paces it."""
