"""What each column is: its dtype, its kind, and the part that an option gives it."""
