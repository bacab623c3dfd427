"""Training runs, scoring, speed and the demo."""
