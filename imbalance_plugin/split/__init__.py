"""Divide rows into parts that keep the class shares and cannot overlap."""
