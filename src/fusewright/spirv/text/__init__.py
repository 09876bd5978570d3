"""Assembly text, in the syntax of SPIRV-Tools."""
