"""References for the compiled kernels that inference servers have in common, whichever package ships them.

vLLM, SGLang and FlashInfer each name these in a table of their own. Every function here takes tensors on a card, checks
the indices that the real kernel would follow, and computes its result if the floats have values.
"""
