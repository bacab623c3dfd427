"""The one place where images and video are decoded."""
