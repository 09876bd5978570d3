"""LLVM IR as text, for any target that LLVM has. Text is many times quicker to make than objects are."""
