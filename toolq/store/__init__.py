"""The records in Redis and their transitions. Nothing outside this package knows a key."""
