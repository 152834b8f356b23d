"""The compiled loops behind the distances."""
