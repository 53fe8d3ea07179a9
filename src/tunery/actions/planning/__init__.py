"""What `plan` and `train` share: everything up to the moment when the weights are needed."""
