"""What the back ends for GPUs share: the passes, the runner of steps, arrays on the device and feeds."""
