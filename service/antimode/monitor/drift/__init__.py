"""What has changed between a window and its reference, and why."""
