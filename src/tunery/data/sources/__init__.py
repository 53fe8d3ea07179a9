"""Where the bytes are: a file, packed or not, a folder, a zip archive or the hub."""
