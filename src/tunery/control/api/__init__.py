"""The REST API. A route parses, calls one function, and leaves errors to `problems`."""
