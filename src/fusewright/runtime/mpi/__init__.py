"""The ranks of an MPI communicator: how they agree, exchange bytes, and end a job. Its modules need mpi4py."""
