"""Plan the metric tasks of a scoring job."""
