"""Which code made a run: the release, edits to it, and a plugin's own files."""
