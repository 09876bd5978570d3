"""The program IR: steps over buffers, which every back end runs."""
