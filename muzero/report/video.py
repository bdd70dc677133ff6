"""Pictures to an animation."""

import io
from collections.abc import Iterable
from pathlib import Path

from PIL import Image

from muzero.errors import import_extra
from muzero.records import Array

SUFFIXES = (".gif", ".mp4")
_SHORTEST_GIF_FRAME = 20  # milliseconds; browsers slow down any that is shorter


def as_gif(frames: Iterable[Array], per_second: float, most: int = 1000, width: int = 600) -> bytes:
    """Long episodes skip frames evenly, so that at most `most` are ever held."""
    kept: list[Image.Image] = []
    stride = -int(-_SHORTEST_GIF_FRAME * per_second // 1000)
    for index, frame in enumerate(frames):
        if index % stride == 0:
            picture = Image.fromarray(frame).convert("RGB")
            picture.thumbnail((width, width))
            kept.append(picture.quantize(64, Image.Quantize.FASTOCTREE))
        if len(kept) > most:
            kept, stride = kept[::2], 2 * stride
    file = io.BytesIO()
    kept[0].save(
        file, "GIF", save_all=True, append_images=kept[1:], duration=1000 * stride / per_second, loop=0
    )
    return file.getvalue()


def save_video(path: Path, frames: Iterable[Array], per_second: float) -> None:
    if path.suffix.lower() == ".gif":
        path.write_bytes(as_gif(frames, per_second))
        return
    import_extra("imageio_ffmpeg", "video")
    writer = import_extra("imageio.v2", "video").get_writer(
        path.resolve(), fps=per_second, macro_block_size=2
    )
    with writer:
        for frame in frames:
            writer.append_data(frame)
