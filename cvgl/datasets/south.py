"""South: 3,000 simulated south-pole frames in LuSNAR's layout, for testing only."""

from typing import ClassVar

from cvgl.datasets.lusnar import LuSNAR


class South(LuSNAR):
    trains = False
    obtain = "Ask WARG's authors for it: https://github.com/maochen-casia/warg. Its scenes are Moon_10 and up."
    official_frames: ClassVar[dict[str, int]] = {"test": 3_000}
    pose_file = "left_camera_poses.txt"

    def split_of(self, scene: int) -> str | None:
        return "test" if scene >= 10 else None
