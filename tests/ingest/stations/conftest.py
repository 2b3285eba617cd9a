import numpy as np
import pytest

from isopleth.config.observations import StationSource
from isopleth.ingest.stations.stage import read_reports


@pytest.fixture
def read(tmp_path):
    """Read the text or bytes of one file, or a mapping from the names of several to theirs."""

    def read(content, name="it's a [table].csv", partial=False, **settings):
        files = content if isinstance(content, dict) else {name: content}
        for file, text in files.items():
            (tmp_path / file).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_reports(StationSource(**settings), [tmp_path / file for file in files], partial=partial)

    return read


@pytest.fixture
def by_name():
    """Each channel's values, and the times of those that it has, as text."""

    def by_name(reports):
        found = {}
        for channel, values in zip(reports.channels, reports.values.T, strict=True):
            times = [reports.calendar.text(time) for time in reports.time[np.isfinite(values)]]
            found[channel.name] = (
                pytest.approx(values[np.isfinite(values)].tolist(), rel=1e-5, abs=0.006),
                times,
            )
        return found

    return by_name
