"""The laws of latency and wait, and the tables and plots that show them."""
