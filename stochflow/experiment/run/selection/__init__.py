"""The steps of weighted runs, whose resampling would tear an ordinary pair of pilots apart."""
