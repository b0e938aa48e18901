"""What all the steps of one attempt share."""
