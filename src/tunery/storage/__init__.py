"""Internal. Files on disk: model folders, checkpoints, events and spec files."""
