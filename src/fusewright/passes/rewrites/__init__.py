from fusewright.deferring import defer

defer(__name__, "barriers batching collectives layouts sinking threefry_loops unrolling verifier windowing")
defer(__name__, "batched_loops fixed narrowing precomputing rebuilding streamed_updates streaming")
defer(__name__, "picked_products unread_state unread_vectors")
