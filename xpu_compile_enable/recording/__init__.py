"""Inside a watched process: its operators, their lines and modules, and their fingerprints."""
