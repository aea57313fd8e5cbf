"""Black-box tests of the deployed scheduler."""
