"""Price files and Yahoo, turned into one immutable market."""
