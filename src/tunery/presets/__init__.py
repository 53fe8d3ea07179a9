"""Internal. Facts about models and machines, and the defaults that follow from them."""
