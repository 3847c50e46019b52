"""What the tasks built on BFReg-NN share."""
