"""Studies: a manifest's models, trained over several seeds, as a table that says which differences are real."""
