"""The registry, blocks, losses, baselines, trainers and detectors."""
