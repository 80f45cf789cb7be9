"""The plot command."""


def plot() -> None:
    """Draw a score against a setting."""
