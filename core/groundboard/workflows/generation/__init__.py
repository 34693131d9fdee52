"""Generate answers with an assistant, as tasks for the runner. They are saved in the suite's directory."""
