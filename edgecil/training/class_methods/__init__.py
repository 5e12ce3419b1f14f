"""Ways to train new classes into a backbone: AFT, and those that it is compared with."""
