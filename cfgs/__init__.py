"""The networks that ship with dcfg."""
