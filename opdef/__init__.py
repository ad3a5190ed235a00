"""Stop graph passes from silently changing a model."""
