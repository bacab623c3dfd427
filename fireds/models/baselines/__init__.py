"""The baselines that are not Ultralytics networks."""
