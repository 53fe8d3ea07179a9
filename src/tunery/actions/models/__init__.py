"""Commands about models as such: `presets list`, `presets show`, `models pull` and `models import`."""
