"""Internal. The same maths as the plain model, without the work that cannot change the result."""
