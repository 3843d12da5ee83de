"""A learner that takes the exact gradient of net return through the account."""
