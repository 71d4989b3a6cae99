"""Methods that solve the dual problem, and the driver that runs and verifies them."""
