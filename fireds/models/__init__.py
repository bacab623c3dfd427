"""Architectures, and how they train and predict."""

from fireds.models.environment import isolate_ultralytics

# Here, so that it happens before any module of this package can import Ultralytics.
isolate_ultralytics()
