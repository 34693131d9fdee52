"""Read data files, suites, traces, users' functions and the rubrics of each SDK release."""
