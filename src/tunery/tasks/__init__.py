"""Internal. One package for each task: `codec` is its light half, and `model` its torch half."""
