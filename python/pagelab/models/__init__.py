"""Runtime models: one file a family, and their validation."""
