"""The built-in methods. Every file here is found without being listed anywhere."""
