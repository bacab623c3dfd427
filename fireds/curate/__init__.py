"""Ingest, duplicates, splits, leaks, augmentation and export."""
