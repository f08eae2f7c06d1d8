"""What the virtual GPU must know about an operator, beyond what its schema says. Names are without their overloads."""

from __future__ import annotations

LEFT_ALONE = frozenset(
    {
        *("_efficientzerotensor", "_fused_sdp_choice", "_local_scalar_dense", "_pin_memory", "_resize_output_"),
        *("_to_sparse", "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss", "empty", "empty_strided", "is_pinned"),
        *("is_set_to", "record_stream", "resize_", "set_"),
    }
)
"""These launch nothing. They allocate, describe or read memory, or they only call other operators."""

ALSO_REPLACED = ("aten::copy_", "aten::_convolution", "aten::embedding")
"""These have one kernel for all devices. Two launch CUDA kernels themselves, and the third's assert names token ids."""

OVERWRITING = frozenset(
    {
        *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "random_"),
        *("bernoulli_", "exponential_", "cauchy_", "geometric_", "log_normal_"),
    }
)
"""These write all of their first argument, and do not read it."""

MOVING = frozenset(
    {
        *("copy_", "_foreach_copy_", "clone", "_to_copy", "cat", "flip", "roll", "embedding", "gather", "index"),
        *("index_select", "index_copy", "index_copy_", "index_fill_", "index_put_", "_index_put_impl_"),
        *("masked_fill_", "scatter_"),
    }
)
"""These move elements without computing with them, so the same call on their shadows moves the marks."""

INDEXING = frozenset(
    {
        *("embedding", "gather", "index", "index_select", "index_add_", "index_copy_", "index_fill_", "index_put_"),
        *("_index_put_impl_", "scatter_", "scatter_add_"),
    }
)
"""These touch only the elements of their first argument that their indices choose."""

CONVOLUTIONS = ("_convolution", "convolution_backward")
MATRIX_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
PRODUCTS = (*MATRIX_PRODUCTS, *CONVOLUTIONS)
GROUPED_PRODUCTS = ("_grouped_mm", "_scaled_grouped_mm")
"""These leave the rows or columns after their last offset unwritten."""

WRITING_STRAIGHT_TO_THE_CARD = frozenset(
    {
        *("mm", "bmm", "addmm", "cat", "neg", "rsqrt"),
        *("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor", "pow.Tensor_Scalar"),
    }
)
"""These overloads make up most of a training step. Calling them with `out` saves a copy of each result."""

COPIES = ("copy_", "_foreach_copy_")
SOLVERS = ("linalg_", "_linalg_", "cholesky", "_cholesky", "lu_", "geqrf", "ormqr", "triangular_solve")
"""The names of these begin so. A probe stops at their call of cuSOLVER, after which torch may fetch a status."""

INITIALISING = ("normal_", "uniform_")
CHOOSING = {
    **dict.fromkeys(("topk", "sort", "multinomial", "kthvalue", "mode", "searchsorted", "bucketize"), -1),
    **dict.fromkeys(
        ("argmax", "argmin", "max", "min", "median", "nanmedian", "_cummax_helper", "_cummin_helper"), None
    ),
}
"""The last output of these holds indices into their input. Each is listed with the default of its `dim`."""
ONLY_CHOOSING = ("argmax", "argmin", "multinomial", "searchsorted", "bucketize")
CHOOSING_SEVERAL = ("topk", "sort", "multinomial")
DECIDED_BY_STAND_INS = ("equal", "nonzero")
"""Even the shape of what these return depends on values."""
FLAG_ARGUMENTS = ("found_inf",)
"""These floats hold the result of a comparison."""

LOSSES_OF_CLASSES = ("nll_loss", "_ctc_loss", "multi_margin_loss")
"""The names of these losses begin so, and their targets are indices."""
INDEX_ARGUMENTS = (
    *("index", "indices", "offsets", "offs"),
    *("cum_seq_q", "cum_seq_k", "seqused_k", "cu_seqlens_q", "cu_seqlens_k", "seqlen_k"),
)
UNANNOUNCED_OUTPUTS = ("running_mean", "running_var")
"""Batch norm updates these arguments although its schema does not say so."""

SEARCHING_FOR_VALUES = frozenset({"eq", "eq_", "ne", "ne_", "isin", "histc"})
"""Few numbers change their answer, so trying some in the place of an uninitialised element shows nothing."""
PASSING_NANS_ON = frozenset(
    {
        *(*PRODUCTS, "sum", "mean", "cumsum", "index_add", "scatter_add", "where", "constant_pad_nd", "tril", "triu"),
        *("_softmax", "_log_softmax", "native_layer_norm", "_fused_rms_norm", "linalg_vector_norm", "amax", "amin"),
    }
)
"""Each result of these that depends on an element is NaN if that element is."""
ROUTING = ("topk", "sort")
"""A mixture of experts calls these on its padding too. Their indices are legal, whatever the padding holds."""
