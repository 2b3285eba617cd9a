"""Cross-validation by year: the splits of each fold."""

from isopleth.config.splits import Period, Split, Splits, date_parts


def _month(date: str, last: bool = False) -> int:
    year, month, *_ = (*date_parts(date), 12 if last else 1)
    return 12 * year + month - 1


def fold_splits(splits: Splits, count: int) -> list[Splits]:
    """The whole record, in years that start in the month in which the test split does, dealt into runs of years.

    Each run is tested once. As many years as the validation split has, just before it or else just after, validate.
    """
    given = [split for _, split in splits]
    start = min(given, key=lambda x: x.bounds()[0]).start
    end = max(given, key=lambda x: x.bounds()[1]).end
    first = _month(start) - (_month(start) - _month(splits.test.start)) % 12
    years = (_month(end, True) - first) // 12 + 1
    if count > years or years + -years // count < 2:
        raise ValueError(
            f"folds: the splits span {years} years, which cannot make {count} folds. Each needs a year to test, "
            "one to validate and one to train."
        )

    def period(year: int, length: int) -> Period:
        opening, closing = (
            f"{x // 12:04}-{x % 12 + 1:02}" for x in (first + 12 * year, first + 12 * (year + length) - 1)
        )
        return Period(start=opening if year else start, end=closing if year + length < years else end)

    def is_bad(hole: Period | str, owner: Split) -> bool:
        """Or else it only makes room for another split."""
        low, high = (Period(start=hole, end=hole) if isinstance(hole, str) else hole).bounds()
        return not any(
            x is not owner and hole not in x.exclude and low <= x.bounds()[1] and x.bounds()[0] <= high
            for x in given
        )

    holes = [hole for split in given for hole in split.exclude if is_bad(hole, split)]
    wanted = (_month(splits.validation.end, True) - _month(splits.validation.start)) // 12 + 1
    folds = []
    for k in range(count):
        year = years * k // count
        after = years * (k + 1) // count
        length = min(wanted, (years - after + year) // 2)
        test = period(year, after - year)
        validation = period(year - length if year >= length else after, length)
        periods = {"train": period(0, years), "validation": validation, "test": test}
        folds.append(
            Splits(
                **{
                    name: Split(
                        **dict(dates),
                        stride=getattr(splits, name).stride,
                        exclude=[*holes, validation, test] if name == "train" else holes,
                    )
                    for name, dates in periods.items()
                }
            )
        )
    return folds
