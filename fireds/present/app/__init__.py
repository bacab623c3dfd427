"""The workspace in the FiftyOne app. Only `server` and `layout`, which run in a process of their own, import it."""
