"""An emitter and a device for each target."""
