"""A stand-in for an NVIDIA card, its driver and its libraries, put in place of the real modules.

It computes real outputs, runs its streams as late as CUDA allows in a seeded order, and keeps a ledger of resources.
Nothing that passes on it has thereby run on a GPU.
"""
