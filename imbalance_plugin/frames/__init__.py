"""What every capability needs to know about a frame: its columns, labels and strata."""
