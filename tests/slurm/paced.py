"""The forecast network, slowed for as long as a file named `slow` lies in the working folder."""

import time
from pathlib import Path

from isopleth.forecasting.networks import ForecastNetwork


class Paced(ForecastNetwork):
    def forward(self, *inputs):
        if self.training and Path("slow").exists():
            time.sleep(0.5)
        return super().forward(*inputs)
