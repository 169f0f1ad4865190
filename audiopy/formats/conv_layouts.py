"""Convolution kernels as im2col matrices, oldest frame first. Only this layout can be block-quantized."""

from audiopy.formats.tensors import Shape, StoredTensor


def get_conv_matrix_shape(kernel: StoredTensor) -> Shape:
    """Return the shape of `to_conv_matrix(kernel)`."""
    n_out, n_in, kernel_size = kernel.shape
    return n_out, kernel_size * n_in


def to_conv_matrix(kernel: StoredTensor) -> StoredTensor:
    """Rearrange `kernel` from (n_out, n_in, kernel_size) to (n_out, kernel_size * n_in)."""
    return kernel.rearrange(kernel.elements.swapaxes(1, 2), get_conv_matrix_shape(kernel))


def get_transposed_conv_matrix_shape(kernel: StoredTensor) -> Shape:
    """Return the shape of `to_transposed_conv_matrix(kernel)`."""
    n_in, n_out, kernel_size = kernel.shape
    return kernel_size // 2 * n_out, 2 * n_in


def to_transposed_conv_matrix(kernel: StoredTensor) -> StoredTensor:
    """Rearrange `kernel` from (n_in, n_out, 2 * stride) to (stride * n_out, 2 * n_in).

    The matrix maps the previous and the current input frame to `stride` output steps.
    """
    n_in, n_out, kernel_size = kernel.shape
    oldest_frame_first = kernel.elements.reshape(n_in, n_out, 2, kernel_size // 2)[:, :, ::-1]
    return kernel.rearrange(oldest_frame_first.transpose(3, 1, 2, 0), get_transposed_conv_matrix_shape(kernel))
