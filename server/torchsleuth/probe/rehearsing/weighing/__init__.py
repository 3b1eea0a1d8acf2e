"""What becomes of each weight: where it was made, and where its gradient is cut off."""
