"""The assistants that `ask` generates answers with. Each turns a question into a reply or a failure."""
