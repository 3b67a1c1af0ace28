"""The options of each job."""

from transforms.config.build import BuildConfig

__all__ = ["BuildConfig"]
