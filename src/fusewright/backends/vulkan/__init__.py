"""The back end for Vulkan devices."""
