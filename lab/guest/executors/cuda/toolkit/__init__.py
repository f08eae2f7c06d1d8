"""The stand-in for the CUDA toolkit. It needs neither torch nor the rest of the guest, since uv's builds use it too."""
