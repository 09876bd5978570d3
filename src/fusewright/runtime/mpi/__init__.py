"""The ranks of an MPI communicator: how they agree, exchange bytes, and end a job. All but `exits` need mpi4py."""
