"""Scorers turn a scoring request into an outcome. They never access the store."""
