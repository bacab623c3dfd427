"""A small synthetic dataset, and the whole pipeline on it."""

SOURCE_NAMES = ("synthetic-dfire", "synthetic-fasdd")
