"""What people and exports are shown of a trajectory. These modules only read its state and its log."""
