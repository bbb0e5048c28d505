"""Tests, intervals and sums that several capabilities share."""
