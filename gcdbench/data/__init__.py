"""Reading data sets, caption corpora and users' tables. Nothing here imports torch."""
