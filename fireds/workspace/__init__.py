"""Schemas, storage and fingerprints."""
