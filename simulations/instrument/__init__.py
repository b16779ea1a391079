"""What stands between the sky and a map: beams, channels, the mask and their symmetries."""
