"""Direct preference optimisation: a chat model learns from a chosen and a rejected reply."""
