"""Speed and memory. They print figures and ratios from one run, and are not part of the tests."""
