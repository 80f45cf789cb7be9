"""Pretrained networks: what they see, what is cached and what trains."""
