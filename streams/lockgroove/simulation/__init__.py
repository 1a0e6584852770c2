"""A whole deployment in memory, for `simulate` and the test driver."""
