"""Views of results, and their renderers for a terminal, Markdown, HTML and JSON."""
