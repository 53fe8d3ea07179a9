"""Internal. Reads files and Python objects as records, checks them and splits them."""
