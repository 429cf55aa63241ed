"""A pydicom decoding plugin for lossless JPEG, 12-bit JPEG and JPEG-LS, using imagecodecs."""

from functools import cache

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN_NAME = "segcore"
DECODER_DEPENDENCIES = dict.fromkeys(
    [uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1, *uid.JPEGLSTransferSyntaxes],
    ("imagecodecs",),
)


@cache
def register_plugin(transfer_syntax: uid.UID) -> str:
    """Add this plugin to pydicom's decoder for a transfer syntax, if it supports that syntax.

    Args:
        transfer_syntax: The file's Transfer Syntax UID.

    Returns:
        The `decoding_plugin` argument for pydicom: empty for its own choice of plugin.
    """
    if not is_available(transfer_syntax):
        return ""
    get_decoder(transfer_syntax).add_plugin(PLUGIN_NAME, (__name__, decode_frame.__name__))
    return PLUGIN_NAME


def is_available(transfer_syntax: str) -> bool:
    """Report support for a transfer syntax. Part of pydicom's plugin interface.

    Args:
        transfer_syntax: A Transfer Syntax UID.

    Returns:
        Whether `decode_frame` decodes it.
    """
    return transfer_syntax in DECODER_DEPENDENCIES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    """Decode one frame without colour conversion, which pydicom applies afterwards.

    Args:
        codestream: The compressed frame.
        runner: pydicom's description of the pixel data.

    Returns:
        Pixel-interleaved samples of Bits Allocated each.
    """
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(codestream)
    else:
        colour_space = "RGB" if runner.samples_per_pixel == 3 else None
        samples = imagecodecs.jpeg8_decode(
            codestream, colorspace=colour_space, outcolorspace=colour_space
        )
    runner.set_option("planar_configuration", 0)
    samples = samples.astype(runner.pixel_dtype)
    if runner.pixel_representation:  # JPEG samples are unsigned, so extend the sign bit
        unused_bits = runner.bits_allocated - runner.bits_stored
        samples = samples << unused_bits >> unused_bits
    return samples.tobytes()
