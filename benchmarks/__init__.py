"""Speed and memory. They print figures and ratios from one run, and are no part of the tests."""
