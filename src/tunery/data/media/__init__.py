"""What images and recordings share: finding their files, and keeping hold of their bytes."""
