"""Execute the pending calls of a job within a budget, and record their outcomes."""
