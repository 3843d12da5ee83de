"""`update`: a new run that starts from an old one, and has learned from the newer days too."""
