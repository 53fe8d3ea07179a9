"""Internal. The service: its API, accounts, store and scheduler. It never imports torch."""
