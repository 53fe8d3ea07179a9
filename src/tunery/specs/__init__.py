"""Internal. What every layer shares: specs, results, events, errors and the registries."""
