"""The process that a run lives in: its console, devices, threads and clocks."""
