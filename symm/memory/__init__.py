"""The pool, rendezvous, the handle and its signals."""
