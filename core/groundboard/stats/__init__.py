"""Statistics: arrays in, estimates and p-values out."""
