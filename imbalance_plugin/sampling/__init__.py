"""The methods ``sample``, which draws rows, and ``mix``, which sets the shares of classes."""
