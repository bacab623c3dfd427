"""What `export` and `convert` share. Nothing here imports pandas, so that `convert` starts quickly."""
