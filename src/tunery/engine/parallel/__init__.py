"""One run on several processes, with the result of one."""
