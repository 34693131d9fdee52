"""Core types: metrics, buckets, outcomes, judge setups, settings, hashes and errors."""
