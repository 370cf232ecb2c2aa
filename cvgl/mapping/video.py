"""A video as photos at even times."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2

from cvgl.mapping.photo import Photo, at_working_size
from cvgl.utils.errors import UsageError

SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts", ".ts")


class UnreadableVideo(UsageError):
    pass


def is_video(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def frame_count(path: str, every_s: float) -> int:
    """About how many frames `read_frames` gives."""
    with suppress(UnreadableVideo, ArithmeticError, ValueError), _opened(path) as video:
        frames = video.get(cv2.CAP_PROP_FRAME_COUNT)
        return max(math.ceil(min(frames / video.get(cv2.CAP_PROP_FPS) / every_s, frames)), 1)
    return 1


def read_frames(path: str, every_s: float) -> Iterator[tuple[float, Photo]]:
    """The first frame at or after each multiple of `every_s`, with its own time."""
    due_s = 0.0
    with _opened(path) as video:
        while video.grab():
            if (time_s := round(video.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)) >= due_s:
                due_s = round(every_s * (int(time_s / every_s + 1e-6) + 1), 3)
                yield time_s, Photo(at_working_size(cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)))
    if not due_s:
        raise UnreadableVideo(f"Cannot read {path}: it is not a whole video, or its codec is unknown.")


@contextmanager
def _opened(path: str) -> Iterator[cv2.VideoCapture]:
    """From a stream, since OpenCV cannot take every file name."""
    try:
        with Path(path).open("rb") as file:
            video = cv2.VideoCapture(file, cv2.CAP_FFMPEG, [])  # type: ignore[call-overload]
            try:
                yield video
            finally:
                video.release()
    except OSError as error:
        raise UnreadableVideo(f"Cannot read {path}: {error.strerror}.") from None
