"""Each protocol: its requests, its replies and its errors."""
