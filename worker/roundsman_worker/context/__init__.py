"""What the model sees, built afresh from the run in each round."""
