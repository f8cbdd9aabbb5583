"""What is done along the band axis: calibration, colour, unmixing, screening and band selection."""
