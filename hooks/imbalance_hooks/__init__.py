"""Plugins that ship with imbalance-plugin. They use only its public names, as yours would."""
