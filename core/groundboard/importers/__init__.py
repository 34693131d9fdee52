"""Import the scores that other evaluation tools wrote."""
