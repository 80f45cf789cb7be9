"""Safe writes, and the cache with its checked pieces."""
