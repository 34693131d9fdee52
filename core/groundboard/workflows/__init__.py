"""The use cases, one per module. They load data, call `decision` and plan jobs for `runner`."""
