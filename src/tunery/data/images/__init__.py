"""Internal. Images, their boxes and their masks: finding, checking, decoding and writing them."""
