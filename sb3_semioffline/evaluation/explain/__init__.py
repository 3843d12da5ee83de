"""Why an agent holds what it holds."""
