"""The values of `Failure.cause` that several modules use."""

CONTENT_FILTER = "content filter"
INVALID_REPLY = "invalid reply"
NOT_ASKED = "not asked"
"""No call was made, because the previous answer that it depends on is missing."""
PROMPT_TRUNCATED = "prompt cut"
REQUEST_REJECTED = "request rejected"
TOO_LONG = "too long"
