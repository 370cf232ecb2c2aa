"""UAV-VisLoc: eleven real flights in China, each over a satellite map of its own."""

import pandas as pd

from cvgl.datasets.base import Data, count_gap
from cvgl.datasets.flight import Flight, read_truth

OFFICIAL_PHOTOS = {
    f"{number:02}": count for number, count in enumerate((817, 1_071, 768, 738, 473, 344, 30, 1_033, 766, 144, 590), 1)
}


class UAVVisLoc(Flight):
    obtain = (
        "Download it from the link at https://github.com/IntelliSensing/UAV-VisLoc; flight 03 is also offered alone."
    )
    marker = ("[01][0-9]/drone",)
    folder_names = ("uav-visloc-dataset", "uav-visloc-example")
    official_split = True
    subsets = tuple(OFFICIAL_PHOTOS)

    def read(self) -> Data:
        tasks, gaps, errors = [], [], list[str]()
        for flight in filter(self.wants, self.subsets):
            folder = self.root / flight
            sheets = sorted(map(str, folder.glob(f"satellite{flight}*.tif")))  # flight 09 has four
            if not sheets or not (folder / f"{flight}.csv").is_file():
                gaps.append(
                    f"flight {flight} lacks its map or its CSV file: download it, or choose with --set subsets="
                )
                continue
            truth = read_truth(folder / f"{flight}.csv", "filename", folder / "drone", errors, gaps)
            gaps += count_gap(f"photos of flight {flight}", len(truth), OFFICIAL_PHOTOS[flight])
            tasks += self.tasks_of(truth, sheets, flight)
        return Data(pd.DataFrame(), tasks, gaps, errors)
