"""What each release offers to programs, and the test that all of it is still there."""
