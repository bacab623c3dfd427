"""Tables for people, made from stored tables only."""
