"""Training losses. All work in float32, on boxes as x1, y1, x2, y2 in pixels."""
