"""Support vector machines, fitted through their dual."""
