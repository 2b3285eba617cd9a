"""What can become of a reported value: its verdict, and the status by which the feedback names it."""

MISSING = 0
USED = 1
GROSS = 2
BUDDY = 3
OUTSIDE = 4
MASKED = 5
NO_HEIGHT = 6
NO_LEVEL = 7
IMPOSSIBLE = 8
BLACKLISTED = 9
SUPERSEDED = 10
NOT_ASSIMILATED = 11
UNTIMELY = 12
STUCK = 13
FROZEN = 14
MISPLACED = 15
SAME_MAST = 16

STATUS = {
    USED: "used",
    GROSS: "far from the background",
    BUDDY: "far from its neighbours",
    OUTSIDE: "outside the grid",
    MASKED: "the background has no value there",
    NO_HEIGHT: "it needs the station's height and the model's terrain",
    NO_LEVEL: "not between the model's levels",
    IMPOSSIBLE: "impossible value",
    BLACKLISTED: "blacklisted",
    SUPERSEDED: "another report is nearer in time",
    NOT_ASSIMILATED: "the model does not assimilate this variable",
    UNTIMELY: "outside the window of every analysis",
    STUCK: "the sensor is stuck",
    FROZEN: "the feed is frozen",
    MISPLACED: "far from the station's known position",
    SAME_MAST: "the same mast reports under another id",
}
