"""What a method is written against, and how one is found."""
