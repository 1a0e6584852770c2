"""Groups the judge's signals into alarms, explains them, and trips kill switches."""
