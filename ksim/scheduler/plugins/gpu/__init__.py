"""GPUs shared by device, and the placement policies of Weng et al., "Beware of Fragmentation" (ATC 2023)."""
