"""What a calibration says of its own reliability: 95% intervals, and the T² and Q limits with their guards."""
