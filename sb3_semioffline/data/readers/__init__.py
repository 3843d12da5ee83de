"""The parsers: from files as people and vendors write them to labelled numbers."""
