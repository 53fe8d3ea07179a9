"""Internal. Runs exports in the programs that they were made for, through the same codecs as their source."""
