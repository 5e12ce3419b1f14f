"""Ways to adapt a backbone to a room: ADIL, and those that it is compared with."""
