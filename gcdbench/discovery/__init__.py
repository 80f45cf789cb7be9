"""Discovering categories in a user's own photos, and placing more photos in them."""
