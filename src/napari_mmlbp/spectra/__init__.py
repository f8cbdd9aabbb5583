"""What is done along the band axis: calibration, colour, screening and band selection."""
