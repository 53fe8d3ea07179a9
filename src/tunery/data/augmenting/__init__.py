"""Internal. Varied copies of examples, whose boxes, masks, tags and answers stay right."""
