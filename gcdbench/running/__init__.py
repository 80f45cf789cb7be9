"""From a request to result files: plan the runs, then execute them."""
