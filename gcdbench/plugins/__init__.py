"""Finding, checking and scaffolding method plugins."""
