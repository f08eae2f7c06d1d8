"""Finds one of CUDA's own errors in a text, and the library of NVIDIA's that an error comes from."""

import re

from lab.failures.cuda_error_texts import TEXTS

# A shorter text, such as "invalid argument", is CUDA's only in quotes or in a sentence about a GPU.
SHORTEST_DISTINCTIVE = 26
_TEXT = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(TEXTS.values(), key=len)[::-1]))})(?!\w)", re.I)
_BY_TEXT = {text.lower(): text for text in TEXTS.values()}
_BY_NAME = {name.lower(): text for name, text in TEXTS.items()}
_NAME = re.compile(r"cudaError(\w+)|CUDA_ERROR_(\w+)")
# People also spell a name out, as in "a CUDA assertion error" or "CUDA illegal address failure".
_NAME_IN_WORDS = re.compile(r"\bCUDA ((?:[a-z]+ ){0,3}?[a-z]+?)(?:ion)? (?:error|failure|fault)", re.I)
_ABOUT_A_GPU = re.compile(r"cuda|\bgpu|\bkernel|triton", re.I)
_LIBRARIES = {
    "cuBLAS": r"CUBLAS_STATUS|cublas(?:Lt)?[A-Z]|cuBLAS(?:Lt)? (?:API|error)",
    "cuDNN": r"CUDNN_(?:STATUS|BACKEND)|cuDNN (?:[Ff]rontend )?[Ee]rror|unable to find an engine|valid cuDNN algorithm",
    "cuSOLVER": r"CUSOLVER_STATUS|cusolver error",
    "cuSPARSE": r"CUSPARSE_STATUS",
    "cuFFT": r"CUFFT_[A-Z]|cuFFT error",
    "cuRAND": r"CURAND_STATUS",
    "CUTLASS": r"(?i:cutlass (?:error|cannot)|gemm failed)",
    "NCCL": r"NCCL [Ee]rror|nccl[A-Z]\w+Error|ncclInvalid",
    "NVRTC": r"NVRTC_ERROR|nvrtc: error",
    "the driver's PTX compiler": r"PTX JIT|provided PTX|kernel image is invalid",
}


def cuda_error_in(text: str) -> str | None:
    """Return the error's text as CUDA words it, if the text has that or the error's name."""
    for found in _TEXT.finditer(text):
        is_quoted = text[: found.start()].endswith(tuple("`'\"\u201c"))
        if is_quoted or len(found[0]) >= SHORTEST_DISTINCTIVE or _ABOUT_A_GPU.search(text):
            return _BY_TEXT.get(found[0].casefold(), found[0])
    names = ["".join(groups) for groups in _NAME.findall(text)]
    names += [words + ending for words in _NAME_IN_WORDS.findall(text) for ending in ("", "failure", "ionerror")]
    return next(filter(None, (_BY_NAME.get(re.sub("[ _]", "", name).lower()) for name in names)), None)


def library_behind(message: str) -> str | None:
    """The binary library whose error this is. None of these runs without a card."""
    return next((name for name, sign in _LIBRARIES.items() if re.search(sign, message)), None)
