"""The `azure` and `openai` judges: the SDK's rubrics and parsing, sent through `clients`."""
