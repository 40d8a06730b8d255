"""Compose Hydra's config and validate it into a frozen `StudySpec`."""
