"""Label formats: one module a format, reader beside writer."""
