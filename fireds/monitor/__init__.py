"""From boxes to alarms, and the cameras that they come from."""
