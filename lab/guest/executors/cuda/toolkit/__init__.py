"""The stand-in for the CUDA toolkit. Its programs start often, and so they never import torch."""
