"""The HTTP stack: endpoints, authentication, redaction, error classification, retries and rate limits."""
