"""The process that a run lives in: its code, its threads and its memory."""
