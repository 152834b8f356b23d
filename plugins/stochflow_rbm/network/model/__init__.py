"""What a network is: stations, distributions, traffic and calls, their checks, and the file."""
