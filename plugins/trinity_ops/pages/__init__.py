"""What every HTML page shares: the look, the charts and the escaping. Pages load nothing and run no script."""
