"""What the processor offers to torch. Only code that needs an extra with torch imports this."""

import torch


def cpu_has_bfloat16() -> bool:
    """In hardware, where it about halves the time of a network. Elsewhere torch emulates it slowly."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())
